import sys

from mcp_reference_server.launch import main

if __name__ == "__main__":
    main(sys.argv[1:])
