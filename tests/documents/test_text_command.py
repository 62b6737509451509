import json
import os
import zipfile
from pathlib import Path

import pytest

from nbfilter.documents import datasets

FORMAT_1_PATH = Path(__file__).parent / "formats/1.model"
ENGLISH_TABLE = (
    "sport\tthe goal, the match\nsport\ta late goal\nmoney\tthe bank rate\nmoney\tbank loan rate\n"
)
CHINESE_TABLE = "体育\t今天的足球比赛非常精彩，球队赢得冠军\n财经\t银行宣布提高贷款利率，股票市场下跌\n"


@pytest.fixture
def train(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_train(table, *options, model="model"):
        Path("data.tsv").write_bytes(table.encode() if isinstance(table, str) else table)
        return cli("text", "train", "data.tsv", "--model", model, *options)

    return run_train


def list_words(cli, model="model", *options):
    return [
        json.loads(line)
        for line in cli("text", "words", "--model", model, "--json", *options).out.splitlines()
    ]


def test_train_on_directories_then_classify_files_and_lines(cli, tmp_path):
    for index, line in enumerate(ENGLISH_TABLE.splitlines()):
        label, text = line.split("\t")
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / label / f"{index}.txt").write_text(text)
    (tmp_path / "data/sport/.DS_Store").write_bytes(bytes(20))
    model = ("--model", tmp_path / "model", "--state", tmp_path / "state")
    assert "Learned 4 documents" in cli("text", "train", tmp_path / "data", *model).out
    result = cli("text", "classify", *model, "--json", tmp_path / "missing", tmp_path / "data/sport/0.txt")
    classification = json.loads(result.out)
    assert result.status == 1, result.err
    assert (classification["label"], classification["path"]) == ("sport", str(tmp_path / "data/sport/0.txt"))
    assert sum(classification["probabilities"].values()) == pytest.approx(1)
    lines = cli("text", "classify", *model, stdin=b"a goal\r\nbank loan").out.splitlines()
    assert [line.split()[::2] for line in lines] == [["sport", "-:1"], ["money", "-:2"]]


def test_adding_in_any_order_equals_training_at_once(cli, train):
    vocabulary_options = ("--drop-top", 2, "--keep", 5)
    train(ENGLISH_TABLE, *vocabulary_options, model="at-once")
    for index, line in enumerate(reversed(ENGLISH_TABLE.splitlines())):
        assert train(line, *([] if index else vocabulary_options)).status == 0
    assert list_words(cli) == list_words(cli, "at-once")
    assert len(list_words(cli)) == 5 < len(list_words(cli, "model", "--keep", 50))


@pytest.mark.parametrize("encoding", ["gbk", "utf-8-sig", "utf-16"])
def test_encoding_quoting_and_line_endings_do_not_change_the_model(cli, train, monkeypatch, encoding):
    train(CHINESE_TABLE, model="clean")
    monkeypatch.setattr(datasets, "_BLOCK_BYTES", 41)
    exported_table = "Label\tText\n" + "".join(
        '"{}"\t"{}"\n\t\n'.format(*row.split("\t")) for row in CHINESE_TABLE.splitlines()
    )
    assert train(exported_table.replace("\n", "\r\n").encode(encoding)).status == 0
    assert list_words(cli) == list_words(cli, "clean")


@pytest.mark.parametrize(
    ("header", "row_format", "options"),
    [
        ("", '{label},"{text}"', []),
        ("", "{label};{text}", []),
        ("Type\tSMS\n", "{label}\t{text}", []),
        ("text\tlabel\n", "{text}\t{label}", []),
        (",Message,Category\n", '7,"\n{text}",{label}', []),
        ('"id";"label";"text"\n', '7;"{label}";"{text}"', []),
        ("v1,v2,,\n", '{label},"{text}",,', ["--header"]),
        ("id,words,kind\n", '7,"{text}",{label}', ["--label-column", "kind", "--text-column", "Words"]),
        ("", '"{text}",7,{label}', ["--label-column", "3", "--text-column", "1"]),
    ],
)
def test_table_layout_does_not_change_the_model(cli, train, header, row_format, options):
    train(ENGLISH_TABLE, model="clean")
    rows = [*(line.split("\t") for line in ENGLISH_TABLE.splitlines()), ("sport", "")]
    result = train(
        header + "\n".join(row_format.format(label=label, text=text) for label, text in rows), *options
    )
    assert "Learned 4 documents" in result.out, result.err
    assert "skipped 1 row without text" in result.err
    assert list_words(cli) == list_words(cli, "clean")


def test_plain_tsv_text_can_contain_tabs_and_unbalanced_quotes(train):
    assert "Learned 3 documents" in train('sport\t"a goal\nsport\ta\tmatch\nmoney\ta loan" here').out


def test_no_header_option_trains_on_a_first_row_that_looks_like_a_header(train):
    assert "Learned 5 documents" in train("weather\train\n" + ENGLISH_TABLE, "--no-header").out


def test_class_directory_in_another_case_is_refused(cli, train):
    train(ENGLISH_TABLE)
    Path("data/SPORT").mkdir(parents=True)
    Path("data/SPORT/1.txt").write_text("a goal")
    assert "'SPORT' looks like 'sport'" in cli("text", "train", "data", "--model", "model").err


def test_encoding_is_detected_despite_nul_padding(tmp_path):
    (tmp_path / "padded").write_bytes((CHINESE_TABLE * 20).encode("gbk") + bytes(311))
    assert datasets.read_document(tmp_path / "padded").text.startswith(CHINESE_TABLE)


def test_the_model_keeps_its_dictionary_and_stop_words(cli, train):
    Path("dictionary").write_bytes("足球比赛非常\t900\tn\r\n".encode("utf-16"))
    Path("stop").write_bytes("銀行 冠军\r\n".encode("utf-8-sig"))
    train(CHINESE_TABLE, "--dictionary", "dictionary", "--stop-words", "stop", "--stop-words", "zh")
    Path("dictionary").unlink()
    selected_words = {word["word"] for word in list_words(cli)}
    assert "足球比赛非常" in selected_words
    assert not selected_words & {"银行", "冠军", "的"}


@pytest.mark.parametrize(
    ("table", "options", "expected_error"),
    [
        (ENGLISH_TABLE, ["--method", "set"], "counted with --method weighted"),
        (ENGLISH_TABLE, ["--priors", "sport=1"], "must name each class"),
        (ENGLISH_TABLE, ["--keep", "0"], "keep must be"),
        (ENGLISH_TABLE + "no tab here", [], "line 5"),
        (ENGLISH_TABLE.encode("utf-16-le"), [], "--encoding"),
        (ENGLISH_TABLE + "Money\tbank", [], "'Money' looks like 'money'"),
        ("SPORT\ta goal", [], "'SPORT' looks like 'sport'"),
        ("v1\tv2\n" + ENGLISH_TABLE, [], "line 1 looks like a header"),
        ("id,kind,words\n1,sport,goal", [], "--label-column"),
        ("id,label\n1,sport\n2,money", [], "--text-column"),
        ("Export\nid,text,label\n1,a goal,sport", [], "title above the header"),
        ("label,class,text\nsport,a,goal", [], "--label-column"),
        ("label,text\nsport,goal", ["--text-column", "body"], "no columns 'body'"),
        ("label,text\nsport,a goal, a match", [], "line 2: expected 2 columns"),
        ('label,text\nsport,"a goal\nmoney,a loan', [], "line 2: unexpected end"),
        ("label,text\n,a goal", [], "line 2: expected a label"),
        ("", [], "no documents"),
    ],
)
def test_rejected_training_leaves_model_unchanged(train, table, options, expected_error):
    train(ENGLISH_TABLE)
    original_bytes = Path("model").read_bytes()
    assert expected_error in train(table, *options).err
    assert Path("model").read_bytes() == original_bytes


def test_swapped_columns_get_a_warning(train):
    assert "start with its label" in train("a goal\tsport\nthe match\tsport\na loan\tmoney\n").err


def test_failed_write_leaves_model_unchanged(train, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    train(ENGLISH_TABLE)
    original_bytes = Path("model").read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert "No space" in train(ENGLISH_TABLE).err
    assert {path.name for path in Path().iterdir()} == {"model", "data.tsv"}
    assert Path("model").read_bytes() == original_bytes


def test_format_1_is_still_read(cli, train):
    train(ENGLISH_TABLE, "--alpha", 0.5)
    assert list_words(cli, FORMAT_1_PATH) == list_words(cli) != []


def test_format_1_is_written_unchanged(train):
    train(ENGLISH_TABLE, "--alpha", 0.5)
    with zipfile.ZipFile("model") as actual, zipfile.ZipFile(FORMAT_1_PATH) as expected:
        assert actual.namelist() == expected.namelist()
        for name in expected.namelist():
            assert actual.read(name) == expected.read(name), name


def test_table_columns_are_aligned_by_terminal_width(train):
    lines = train("体育\tgoal\nmoney\tbank\n").out.splitlines()
    assert lines[1:] == ["class  documents", "money          1", "体育           1"]


def test_newer_damaged_and_foreign_files_are_never_overwritten(train):
    with zipfile.ZipFile("newer", "w") as archive:
        archive.writestr("model.json", json.dumps({"kind": "nbfilter text model", "format": 2}))
    valid_bytes = FORMAT_1_PATH.read_bytes()
    for content, expected_error in (
        (Path("newer").read_bytes(), "upgrade nbfilter"),
        (valid_bytes[:-30], "damaged"),
        (valid_bytes[:100] + bytes(4) + valid_bytes[104:], "damaged"),
        (b"my notes", "not a text model"),
    ):
        Path("model").write_bytes(content)
        assert expected_error in train(ENGLISH_TABLE).err
        assert Path("model").read_bytes() == content


def test_evaluate_is_deterministic_and_lists_misclassified_documents(cli, train):
    train(ENGLISH_TABLE * 5 + "sport\tbank loan rate")
    command = ("text", "evaluate", "data.tsv", "--holdout", 5, "--repeats", 20)
    report = json.loads(cli(*command, "--json").out)
    assert report == json.loads(cli(*command, "--json").out)
    assert [error["path"] for error in report["misclassified"]] == ["data.tsv:21"]
    assert report["accuracy"] == pytest.approx(1 - report["confusion"]["sport"]["money"] / 100)
    assert "data.tsv:21" in cli(*command).out


def test_held_out_documents_are_not_trained_on(cli, train):
    train("".join(f"{'ab'[index % 2]}\tword{index}\n" for index in range(40)))
    assert json.loads(cli("text", "evaluate", "data.tsv", "--json").out)["accuracy"] < 0.7


def test_sweep_prints_and_plots_the_best_value(cli, train):
    train(ENGLISH_TABLE * 5)
    assert "Best: --drop-top 0," in cli("text", "sweep", "data.tsv", "--repeats", 2).out
    result = cli("text", "sweep", "data.tsv", "--over", "alpha", "--values", "0,1", "--plot", "plot.svg")
    assert "Best: --alpha" in result.out
    assert "best: 1.000" in Path("plot.svg").read_text()


def test_control_characters_in_labels_are_escaped(cli, train):
    output = (
        train(ENGLISH_TABLE.replace("sport", "\x1b[2J")).out + cli("text", "words", "--model", "model").out
    )
    output += cli("text", "classify", "--model", "model", stdin=b"goal").out
    assert "\x1b" not in output
    assert "\\x1b[2J" in output
