from mcp_acceptance.cli import main

if __name__ == "__main__":
    main()
