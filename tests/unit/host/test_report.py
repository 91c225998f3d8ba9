from ofa.host.doctor.checklist import Check
from ofa.host.doctor.report import support_report


def test_settings_that_may_hold_a_secret_stay_out_wherever_they_are_quoted(tmp_path, monkeypatch):
    endpoint, option = "https://example.org/sesame/v1", "--export=KEY=hunter2"
    (tmp_path / "site.toml").write_text(f'[model]\nendpoint = "{endpoint}"\n[scheduler]\nextra_args = ["{option}"]')
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path / "home"), "OFA_ROOT": str(tmp_path), "PATH": ""})
    with support_report(tmp_path / "report.txt") as checks:
        checks.append(Check("gpu", True, f"{endpoint} serves it, after salloc {option}."))
    report = (tmp_path / "report.txt").read_text()
    assert "... serves it" in report and "model.endpoint is set" in report
    assert "sesame" not in report and "hunter2" not in report
