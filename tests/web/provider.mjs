// A real OpenID Connect provider. It reads each person's groups from groups.json when asked.

import { readFileSync } from "node:fs";
import Provider from "oidc-provider";

const [port, callback] = process.argv.slice(2);
const groupsOf = (name) => JSON.parse(readFileSync("groups.json", "utf8"))[name];

new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "workbench", client_secret: "s3/cr+t", redirect_uris: [callback] }],
  pkce: { required: () => true },
  claims: { openid: ["sub"], profile: ["preferred_username"], groups: ["groups"] },
  findAccount: (_, name) => ({
    accountId: name,
    claims: () => ({ sub: name, preferred_username: `${name}@acme.example`, groups: groupsOf(name) }),
  }),
}).listen(port, "127.0.0.1", () => console.log("ready"));
