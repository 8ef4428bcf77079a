import math
import unicodedata

import numpy as np
import pytest
import torch

import gossiplab
from runners.tasks.datasets.language import GRAMMAR, generate
from runners.tasks.modules.transformer import Decoder

TEXT = generate(0)[:3000].replace("busy", "bus\N{LATIN SMALL LETTER Y WITH DIAERESIS}")
CHARACTERS = sorted(set(TEXT))
IDS = np.array([CHARACTERS.index(character) for character in TEXT])


def train(out, **data):
    model, algorithm = {"width": 8, "layers": 1, "heads": 2}, {"batch_size": 4}
    settings = {"model": model, "algorithm": algorithm, "topology": {"nodes": 2}, "steps": 2, "eval_every": 2}
    return gossiplab.run("language", data={"context": 10, **data}, out=out, overwrite=True, device="cpu", **settings)


def test_the_transformer_has_the_usual_size_and_sees_no_later_token():
    model, ids = Decoder(65, 32, 64, 2, 4, 0.0), torch.arange(32)[None]
    assert sum(parameter.numel() for parameter in model.parameters()) == 110_529
    changed = (model(ids) != model(ids.where(ids != 20, 0))).any(-1)[0]
    assert changed.tolist() == [False] * 20 + [True] * 12


def test_the_test_loss_is_that_of_the_last_tenth_and_predicting_agrees(tmp_path):
    (tmp_path / "t.txt").write_text(TEXT, encoding="utf-8")
    run, model = train(tmp_path / "r", path=tmp_path / "t.txt"), Decoder(len(CHARACTERS), 10, 8, 1, 2, 0.0)
    model.load_state_dict({name: torch.from_numpy(each) for name, each in run.weights.items()})
    tail = torch.from_numpy(IDS[2700:2991])
    losses = torch.nn.functional.cross_entropy(model(tail[:-1].view(29, 10)).flatten(0, 1), tail[1:], reduction="none")
    assert run.summary["metrics"]["test_loss"] == pytest.approx(losses.mean().item(), rel=1e-6)

    (tmp_path / "new.txt").write_text(TEXT[2700:2725], encoding="utf-8")
    table = run.predict(tmp_path / "new.txt", top=2)
    assert "".join(table["token"]) == TEXT[2701:2725]
    np.testing.assert_allclose(table["loss"], losses[:24].detach(), rtol=1e-5)
    (tmp_path / "new.txt").write_text("a\nb!")
    with pytest.raises(gossiplab.InputError, match="line 2: the model's vocabulary lacks '!'"):
        run.predict(tmp_path / "new.txt")


def test_a_text_however_it_is_saved_and_its_ids_give_one_model(tmp_path):
    (tmp_path / "plain.txt").write_text(TEXT, encoding="utf-8")
    (tmp_path / "wide.txt").write_text(TEXT, encoding="utf-16", newline="\r\n")
    (tmp_path / "old.txt").write_text(TEXT, encoding="cp1252")
    (tmp_path / "apart.txt").write_text(unicodedata.normalize("NFD", TEXT), encoding="utf-8")
    np.save(tmp_path / "ids.npy", IDS.astype(">u2"))
    sources = [*(tmp_path / name for name in ("plain.txt", "wide.txt", "old.txt", "apart.txt", "ids.npy")), IDS]
    runs = [train(tmp_path / "r", path=source, validation=0.1).summary for source in sources]
    assert len({(run["model_sha256"], run["metrics"]["val_loss"]) for run in runs}) == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"path": IDS[:200], "context": 100}, "has 20 tokens, and a window needs 101"),
        ({"path": IDS / 2}, "token ids are whole numbers"),
        ({"path": IDS - 1}, "token ids are whole numbers"),
        ({"path": IDS, "vocabulary": 5}, "the vocabulary has 5"),
        ({"vocabulary": 50}, "is for token ids"),
    ],
)
def test_bad_data_are_refused(data, message, tmp_path):
    with pytest.raises(gossiplab.InputError, match=message):
        train(tmp_path, **data)


@pytest.mark.draws
def test_the_bundled_scenario_beats_counting_characters_and_not_the_entropy_of_its_grammar(tmp_path):
    entropy = sum(math.log(len(words)) for words in GRAMMAR) / sum(np.mean([*map(len, words)]) for words in GRAMMAR)
    shares = np.bincount(IDS) / len(IDS)
    settings = {"topology": {"nodes": 1}, "data": {"test_share": 0.005}, "steps": 100, "eval_every": 100}
    loss = gossiplab.run("language", out=tmp_path, **settings).summary["metrics"]["test_loss"]
    assert entropy < loss < -(shares * np.log(shares)).sum()


def test_predicting_reads_a_text_in_the_encoding_of_the_training_text(tmp_path):
    text = "ala ma kota, a \N{LATIN SMALL LETTER L WITH STROKE}an i las. " * 20
    (tmp_path / "t.txt").write_bytes(text.encode("cp1250"))
    run = train(tmp_path / "r", path=tmp_path / "t.txt", encoding="cp1250")
    assert "".join(run.predict(tmp_path / "t.txt")["token"]) == text[1:]


def test_a_model_that_is_built_in_bfloat16_predicts_as_it_was_trained(tmp_path):
    def bigram(outputs):
        return torch.nn.Embedding(outputs, outputs, dtype=torch.bfloat16)

    (tmp_path / "t.txt").write_text(TEXT, encoding="utf-8")
    settings = {"data": {"path": tmp_path / "t.txt"}, "topology": {"nodes": 2}, "steps": 1, "out": tmp_path / "r"}
    run = gossiplab.run(task="language", model=bigram, **settings)
    expected = -torch.from_numpy(run.weights["weight"]).log_softmax(1)[IDS[:-1], IDS[1:]]
    np.testing.assert_allclose(run.predict(tmp_path / "t.txt")["loss"], expected, rtol=1e-5)


def test_a_run_that_starts_from_another_keeps_its_characters(tmp_path):
    (tmp_path / "old.txt").write_text(TEXT, encoding="utf-8")
    (tmp_path / "new.txt").write_text(TEXT.replace("a", "e"), encoding="utf-8")
    first = train(tmp_path / "first", path=tmp_path / "old.txt", test_path=tmp_path / "new.txt")
    data = {"path": tmp_path / "new.txt"}
    second = gossiplab.run(
        first.path / "scenario.toml", data=data, model={"start_from": first.path}, out=tmp_path / "2"
    )
    assert second.metrics.test_loss[0] == pytest.approx(first.summary["metrics"]["test_loss"])
