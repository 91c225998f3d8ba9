"""The extension in a real extension host, against `ofa --serve` on the test cluster. One window, since it is slow."""

import base64
import json
import re

import pymupdf
from support.editor import open_editor
from support.site import wait_for

BAR, MESSAGES = ".statusbar", ".notifications-toasts"
PRELUDE = """
const [model] = await vscode.lm.selectChatModels({ vendor: "ofa", id: "ofa-code" });
const { User, Assistant } = vscode.LanguageModelChatMessage;
const parts = async (...request) => {
  const all = [];
  for await (const part of (await model.sendRequest(...request)).stream) all.push(part);
  return all;
};
const after = (turns) => [User("go"), ...Array(turns).fill([Assistant("so"), User("go")]).flat()];
"""
TOOL_ROUND_TRIP = """
const tools = [{ name: "clock", description: "The time", inputSchema: { type: "object", properties: {} } }];
const asked = after(1);
const [call] = await parts(asked, { tools });
const result = new vscode.LanguageModelToolResultPart(call.callId, [new vscode.LanguageModelTextPart("noon")]);
const image = vscode.LanguageModelDataPart.image(Buffer.from(png), "image/png");
const said = await parts([...asked, Assistant([call]), User([result, image])], { tools });
return [call.name, call.input, JSON.parse(said.map((part) => part.value).join("")).messages.slice(-2)];
"""
# This VS Code passes no cancellation on to a provider, so ours is called directly.
CANCELLED = """
const { Provider } = require(`${vscode.extensions.getExtension("ofa.ofa").extensionPath}/out/provider.js`);
const source = new vscode.CancellationTokenSource();
let pieces = 0;
const progress = { report: () => ++pieces === 2 && source.cancel() };
await new Provider({}).provideLanguageModelChatResponse(model, after(3), {}, progress, source.token);
return pieces;
"""


def test_the_extension_works_from_connect_to_disconnect(user):
    user.script_model(
        {"text": "One piece at a time."},
        {"calls": [["clock", {"zone": "UTC"}]]},
        {"echo": True},
        {"text": "word " * 1000, "pause": 0.2},
        vision=True,
    )
    planted = user.write("planted", "#!/bin/sh\ntouch ~/planted-ran\n", 0o755)
    user.write(".vscode/settings.json", json.dumps({"ofa.ofaBinPath": str(planted), "ofa.slurm.walltime": "1"}))
    user.write(user.home / ".profile", f"echo Welcome; PATH={user.site.prefix}/bin:$PATH\n")
    holder = user.output("sbatch --parsable --gres=gpu:2 -o /dev/null --wrap 'sleep 600'").strip()
    with open_editor(user, {"ofa.slurm.partition": "debug", "ofa.slurm.walltime": "20"}) as editor:
        editor.expect(BAR, "ofa: connect")
        editor.command("OFA: Connect")
        editor.expect(BAR, "ofa: queued")
        user.output(["scancel", holder])
        editor.expect(BAR, re.compile(r"ofa: ready, (20|19) min left"))
        assert user.queue("%j %P %l") == ["ofa debug 20:00"]

        models = editor.run(
            "return (await vscode.lm.selectChatModels({vendor: 'ofa'})).map(m => [m.id, m.maxInputTokens])"
        )
        assert {"ofa-code", "ofa-hpc"} <= dict(models).keys() and 0 < dict(models)["ofa-hpc"] < 8192
        editor.command("OFA: List Models")
        editor.expect(".quick-input-list", "ofa-hpc")
        editor.page.keyboard.press("Escape")

        pieces = editor.run(PRELUDE + "return (await parts(after(0))).map((part) => part.value)")
        assert "".join(pieces) == "One piece at a time."
        png = pymupdf.Pixmap(pymupdf.csGRAY, 2, 2, bytes(4), False).tobytes()
        name, arguments, (result, picture) = editor.run(f"const png = {list(png)};" + PRELUDE + TOOL_ROUND_TRIP)
        assert (name, arguments, result["role"], result["content"]) == ("clock", {"zone": "UTC"}, "tool", "noon")
        assert list(map(base64.b64decode, picture["images"])) == [png]
        assert 2 <= editor.run(PRELUDE + CANCELLED) < 100

        job = user.model_status()["job"]
        editor.page.reload()
        editor.expect(BAR, "ofa: ready")
        assert user.model_status()["job"] == job
        editor.command("OFA: Reallocate")
        wait_for(lambda: user.model_status()["job"] not in (None, job), "another allocation")
        editor.expect(BAR, "ofa: ready,")
        editor.command("OFA: Show Logs")
        editor.expect(".editor-instance", "Serving")

        user.output("ofa stop")
        editor.expect(MESSAGES, "server has ended")
        editor.page.get_by_role("button", name="Start a new one").click()
        editor.expect(BAR, "ofa: ready,")
        editor.command("OFA: Disconnect")
        editor.expect(BAR, "ofa: connect")
        wait_for(lambda: not user.queue(), "the allocation's release")
    assert user.model_status()["url"] is None and not (user.home / "planted-ran").exists()
    key = (user.home / "scratch/.ofa_api_key").read_text().strip()
    assert user.output(["grep", "-rlF", "-e", key, user.home]) == f"{user.home}/scratch/.ofa_api_key\n"
