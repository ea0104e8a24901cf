// An OAuth issuer on oidc-provider, for trying the examples. It persists nothing, and accepts any password.
import { generateKeyPairSync } from "node:crypto";
import Provider from "oidc-provider";

const { ISSUER_PORT = 9000, EXAMPLE_SECRET, TOKEN_FORMAT = "opaque" } = process.env;
if (!EXAMPLE_SECRET) throw new Error("Set EXAMPLE_SECRET, which every confidential client uses.");

const scope = "notes:read notes:write";
const buildMachineClient = (client_id) => ({
  client_id,
  client_secret: EXAMPLE_SECRET,
  grant_types: ["client_credentials"],
  response_types: [],
});
const buildBrowserClient = (client_id) => ({
  client_id,
  application_type: "native",
  token_endpoint_auth_method: "none",
  grant_types: ["authorization_code", "refresh_token"],
  redirect_uris: ["http://127.0.0.1/callback"],
});
// A stub client ID metadata document, so that this issuer fetches nothing.
const clientMetadata = buildBrowserClient("https://evaluator.example/client.json");
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(`http://127.0.0.1:${ISSUER_PORT}`, {
  clients: [
    ...["acme-agent", "acme-colleague", "acme-short", "globex-agent", "notes-server"].map(buildMachineClient),
    ...["desktop", "desktop-short"].map(buildBrowserClient),
  ],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  fetch: async (url) => (String(url) === clientMetadata.client_id ? Response.json(clientMetadata) : Response.error()),
  // The first word of an account or a client is its tenant.
  extraTokenClaims: (_, token) => ({ tenant: (token.accountId ?? token.clientId).split("-")[0] }),
  features: {
    clientCredentials: { enabled: true },
    clientIdMetadataDocument: { enabled: true },
    introspection: { enabled: true },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience, client) => ({
        scope,
        audience,
        accessTokenFormat: TOKEN_FORMAT,
        accessTokenTTL: client.clientId.endsWith("-short") ? 8 : 3600,
      }),
    },
  },
});

for (const event of ["access_token.destroyed", "client_credentials.destroyed"]) {
  provider.on(event, ({ clientId }) => console.log(JSON.stringify({ event, clientId, time: Date.now() / 1000 })));
}
provider.listen(Number(ISSUER_PORT), "127.0.0.1");
