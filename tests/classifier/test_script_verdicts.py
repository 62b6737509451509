"""Verdicts for mail in, or decorated with, a script of which there are no ham examples."""

import random

import pytest

from nbfilter.classifier.example import LabeledMessage
from nbfilter.testing.sample_messages import compose_message, generate_ham, generate_spam

SPAM_SENTENCES = {
    "Cyrillic": [
        "Только сегодня скидки до девяноста процентов!",
        "Получите кредит без справок за пять минут.",
        "Вы выиграли денежный приз, заберите его сейчас!",
        "Заработок на дому без вложений, пишите нам.",
        "Рассылка рекламы по базам адресов недорого.",
        "Закажите копии швейцарских часов с доставкой.",
    ],
    "Japanese": [
        "おめでとうございます、現金が当たりました！",
        "今すぐこちらをクリックしてお受け取りください。",
        "審査なしで、すぐにお金を借りられます。",
        "スマホだけで毎日かんたんに稼げます。",
        "ブランドのバッグが本日だけ九割引きです。",
        "無料ポイントをプレゼントしております。",
    ],
}
RUSSIAN_HAM = compose_message(
    "family@example.org",
    "Выходные",
    "Привет! Мы приедем в субботу к обеду. Мама просила захватить лестницу.",
    1,
)
ARMENIAN_LOOKALIKES = str.maketrans("onuh", "օոսհ")


def generate_foreign_spam(script, seed):
    subject, *sentences = random.Random(seed).sample(SPAM_SENTENCES[script], 5)
    return compose_message(
        f"sale{seed}@offers{seed}.example", subject, "\n".join(sentences), seed, "Sender 5"
    )


def train_as_spam(mail_filter, messages):
    mail_filter.learn_many(LabeledMessage(raw, "spam") for raw in messages)


@pytest.mark.parametrize(
    "transform_text",
    [
        lambda text: f"{text}Σας ευχαριστούμε για την προσοχή σας.\n",
        lambda text: "".join(
            f"{character}\u0730" if character.isalpha() else character for character in text
        ),
        lambda text: text.translate(ARMENIAN_LOOKALIKES),
    ],
    ids=["Greek line", "Syriac marks", "Armenian look-alikes"],
)
def test_english_spam_with_characters_of_another_script_is_spam(trained_filter, transform_text):
    headers, _, text = generate_spam(1).decode().partition("\n\n")
    assert trained_filter.classify(f"{headers}\n\n{transform_text(text)}".encode()).verdict == "spam"


@pytest.mark.parametrize("script", SPAM_SENTENCES)
def test_spam_in_another_script_is_spam_after_20_examples(trained_filter, script):
    raw = generate_foreign_spam(script, 100)
    result = trained_filter.classify(raw)
    assert result.verdict == "unsure"
    assert f"in {script} script" in result.reason
    train_as_spam(trained_filter, (generate_foreign_spam(script, seed) for seed in range(20)))
    assert trained_filter.classify(raw).verdict == "spam"


def test_russian_ham_is_unsure_after_19_spam_examples(trained_filter):
    train_as_spam(trained_filter, (generate_foreign_spam("Cyrillic", seed) for seed in range(19)))
    result = trained_filter.classify(RUSSIAN_HAM)
    assert result.verdict == "unsure"
    assert "in Cyrillic script" in result.reason


def test_chinese_ham_is_unsure_with_only_chinese_spam_examples(trained_filter):
    train_as_spam(trained_filter, (generate_spam(seed, "zh") for seed in range(60)))
    results = trained_filter.classify_many(generate_ham(seed, "zh") for seed in range(20))
    assert {result.verdict for result in results} == {"unsure"}
