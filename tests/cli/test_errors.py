import json

import pytest

from asyncbench import load_result


def test_model_errors_are_told_apart_by_the_containers_status(command, server, tmp_path):
    def script(exchange):
        original = 400 if exchange.index == 0 else 503 if exchange.index <= 30 else 0
        body = {"Message": f"The container said {original}", "OriginalStatusCode": original}
        exchange.reply(424, json.dumps(body).encode(), {"x-amzn-ErrorType": "ModelError"})

    server.script = script
    (tmp_path / "spec.toml").write_text(
        f'target = {{ endpoint = "demo", endpoint_url = "{server.url}" }}\n'
        'request = { body = "x" }\n'
        "stage = [{ users = 1, requests = 41 }]\n"
    )
    done = command("run", "spec.toml", "--out", "out")
    assert done.returncode == 1
    assert "30 model_error (424 ModelError, original status 503)" in done.stdout
    saved = load_result(tmp_path / "out").error_details
    assert [(each.status, each.code, each.original_status, each.count) for each in saved] == [
        (424, "ModelError", 503, 30),
        (424, "ModelError", 0, 10),
        (424, "ModelError", 400, 1),
    ]
    assert [each.message for each in saved] == [f"The container said {n}" for n in (503, 0, 400)]
    (tmp_path / "out" / "result.json").unlink()
    assert load_result(tmp_path / "out").error_details == saved


@pytest.mark.parametrize(("status", "code"), [(401, ""), (403, "AccessDeniedException")])
def test_a_url_that_refuses_gets_no_advice_about_aws(status, code, command, server, tmp_path):
    server.script = lambda exchange: exchange.refuse(status, code, "Who are you?")
    (tmp_path / "spec.toml").write_text(
        f'target = {{ url = "{server.url}" }}\nstage = [{{ users = 1, requests = 2 }}]\n'
    )
    done = command("run", "spec.toml", "--out", "out")
    assert done.returncode == 1
    for text in (done.stdout, (tmp_path / "out" / "report.html").read_text(encoding="utf-8")):
        assert "request.headers" in text
        assert "AWS_PROFILE" not in text
