// Another extension, for tests/e2e/test_vscode.py: it runs ~/ask.js with VS Code's API, and writes ~/answer.json.
const fs = require("node:fs");
const vscode = require("vscode");

const AsyncFunction = (async () => {}).constructor;
const file = (name) => `${process.env.HOME}/${name}`;

exports.activate = () => {
  setInterval(async () => {
    if (fs.existsSync(file("ask.js"))) {
      const script = fs.readFileSync(file("ask.js"), "utf8");
      fs.rmSync(file("ask.js"));
      const run = new AsyncFunction("vscode", "require", script);
      const answer = await run(vscode, require).catch((error) => ({ error: `${error}` }));
      fs.writeFileSync(file("answer.new"), JSON.stringify(answer ?? null));
      fs.renameSync(file("answer.new"), file("answer.json"));
    }
  }, 50);
};
