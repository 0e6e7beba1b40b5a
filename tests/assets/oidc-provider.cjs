// An OpenID provider on loopback: node oidc-provider.cjs REDIRECT_URL token|userinfo
// It prints its issuer. Whoever a request's X-Account header describes is signed in, with no page.
const { createServer } = require("node:http");

const [redirect, claimsAreIn] = process.argv.slice(2);
const accounts = new Map();

async function signIn(provider, request, response) {
  const account = JSON.parse(request.headers["x-account"]);
  accounts.set(account.sub, account);
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: account.sub, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId: account.sub }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const server = createServer().listen(0, "127.0.0.1", async () => {
  const { default: Provider } = await import(require.resolve("oidc-provider"));
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const provider = new Provider(issuer, {
    clients: [{ client_id: "coolmesh", client_secret: "canary-client", redirect_uris: [redirect] }],
    claims: { email: ["email", "email_verified"], profile: ["name", "groups"] },
    conformIdTokenClaims: claimsAreIn === "userinfo",
    features: { devInteractions: { enabled: false } },
    findAccount: (_, accountId) => ({ accountId, claims: () => accounts.get(accountId) }),
    pkce: { required: () => true },
  });
  const serve = provider.callback();
  server.on("request", (request, response) =>
    request.url.startsWith("/interaction/") ? signIn(provider, request, response) : serve(request, response),
  );
  console.log(issuer);
});
