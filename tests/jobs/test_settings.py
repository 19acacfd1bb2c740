import json
import os

import pytest

from petac_imaging.refusal import Refusal
from petac_jobs.plan import check_models
from petac_jobs.settings.loading import load_settings
from petac_jobs.settings.schema import Settings
from tests.support.bundles import tiny_bundle

PACS = '[destinations.pacs]\nurl = "https://pacs.example.org/dicom-web"\n'
RULE = '[[rules]]\nsend_to = ["pacs"]\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PETAC_")]:
        monkeypatch.delenv(name)

    def load(text, encoding="utf-8", **options):
        (tmp_path / "petac.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "petac.toml", **options)

    return load


def test_the_defaults_open_nothing(load):
    settings = load("")
    assert (settings.host, settings.dicom.callers, settings.destinations) == ("127.0.0.1", {}, {})


def test_options_win_over_variables_and_those_over_the_file(load, monkeypatch):
    monkeypatch.setenv("PETAC_PORT", "2")
    monkeypatch.setenv("PETAC_MAX_QUEUE", "2")
    monkeypatch.setenv("PETAC_TOKEN", "")
    monkeypatch.setenv("PETAC_DESTINATIONS__PACS__TOKEN", "12345")
    settings = load(f"port = 1\nmax_queue = 1\nmax_attempts = 1\n{PACS}{RULE}", port=3, host=None)
    assert (settings.port, settings.max_queue, settings.max_attempts, settings.token) == (3, 2, 1, None)
    assert settings.destinations["pacs"].token == "12345"
    assert "12345" not in repr(settings)


def test_a_file_from_notepad_reads_the_same_and_its_paths_count_from_its_folder(load, tmp_path):
    text = f'data_dir = "données"\nmodel = "./bundle"\n{PACS}{RULE}'
    settings = load(text.replace("\n", "\r\n"), "utf-8-sig")
    assert settings == load(text)
    assert (settings.data_dir, settings.model) == (tmp_path / "données", str(tmp_path / "bundle"))


def test_the_worker_process_gets_the_same_settings(load):
    settings = load(
        f'token = "t"\n[dicom]\ncallers = {{ A = "10.0.0.0/8" }}\n{PACS}password = "p"\nusername = "u"\n{RULE}'
    )
    assert Settings.model_validate(json.loads(settings.model_dump_json(exclude_unset=True))) == settings


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("retension_days = 3", "retension_days: no such key; did you mean retention_days"),
        ("retention_days = -1", "retention_days: Input should be greater than 0"),
        ("retention_days = nan", "retention_days: Input should be"),
        ('port = "eighty"', "port: Input should be a valid integer"),
        ("host = 0.0.0.0", "line 1"),
        ('broker_url = "amqp://user:secret@host"', "broker_url: give a Redis URL"),
        ('database_url = "mysql://user:secret@host"', "database_url: give postgresql://"),
        ('database_url = "postgresql://user:secret@host:port/x"', "database_url: give postgresql://"),
        ('device = "gpu"', "device: "),
        ('tls_cert = "petac.toml"', "set both tls_cert and tls_key"),
        ('tls_cert = "gone.pem"', "tls_cert: there is no file"),
        ("[dicom]\nport = 104", "dicom: name who may call"),
        ('[dicom]\ncallers = ["SCANNER"]', "dicom.callers: give each caller an address"),
        ('[dicom]\ncallers = { A = "scanner.example.org" }', "dicom.callers.A: give each caller an address"),
        ('[dicom]\ncallers = { A_TITLE_THAT_IS_TOO_LONG = "10.0.0.1" }', "an AE title has 1 to 16"),
        (RULE, 'rules[1].send_to: "pacs" is no destination; add [destinations.pacs]'),
        (PACS, 'destinations.pacs: nothing is sent there; add [[rules]] with send_to = ["pacs"]'),
        (f'{PACS}[rules]\nsend_to = ["pacs"]', "rules: start each rule with [[rules]]"),
        (f'{PACS}[[rules]]\nsend_to = "pacs"', "rules[1].send_to: write a list"),
        (f'{PACS}{RULE}outputs = ["ct"]', "rules[1].outputs[1]: Input should be 'sct' or 'ac'"),
        (f'{PACS}{RULE}outputs = ["sct"]', 'rules[1]: "ac" is sent but not made'),
        (f"{PACS}{RULE}max_queue = 5", "rules[1].max_queue: this key belongs at the top"),
        (f"{PACS}reserch = true\n{RULE}", "destinations.pacs.reserch: no such key; did you mean research"),
        (f"{PACS}port = 104\n{RULE}", "destinations.pacs: give either url"),
        (PACS.replace("https", "http") + f"tls = true\n{RULE}", "start the url with https://"),
        (PACS.replace("//", "//user:secret@") + RULE, "destinations.pacs.url: move the name and password"),
        (
            f'[destinations]\nurl = "https://pacs.example.org"\n{RULE}',
            "start each destination with [destinations.NAME]",
        ),
    ],
)
def test_a_mistake_names_the_key_and_the_remedy(load, text, said):
    with pytest.raises(Refusal) as refused:
        load(text)
    assert said in refused.value.message
    assert "secret" not in refused.value.message


def test_a_model_that_is_missing_or_lacks_an_output_is_a_mistake(load, tmp_path):
    tiny_bundle(tmp_path / "direct", correction="direct")
    check_models(load(f'model = "./direct"\n{PACS}{RULE}'))
    with pytest.raises(Refusal, match=r'rules\[1\].model: No model is named "gone"'):
        check_models(load('model = "./direct"\n[[rules]]\nmodel = "gone"'))
    with pytest.raises(Refusal, match=r'rules\[1\]: model tiny makes no "sct"'):
        check_models(load(f'model = "./direct"\n{PACS}{RULE}send = ["sct"]'))
