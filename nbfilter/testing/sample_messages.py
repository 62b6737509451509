"""Synthetic mail in English and Chinese. The same seed always gives the same message."""

import random

_HAM_PHRASES = {
    "en": (
        ["Minutes from the garden committee", "Lunch this week?", "Draft of the report", "Train times"],
        [
            "Thanks for sending the notes from our meeting.",
            "I have read the draft and left a few comments in the second section.",
            "Could we move lunch to the day after, if that suits you?",
            "The train gets in a little after six, so I will come straight over.",
            "I fixed the failing test and pushed the change for review.",
            "Remember to bring the ladder back when you have finished the shed.",
            "The agenda is short this time, mostly the budget and the rota.",
            "Let me know what you think before I send it to the others.",
        ],
    ),
    "zh": (
        ["周末聚餐安排", "会议纪要", "报告初稿请查收", "回家的车次"],
        [
            "上次开会的记录我已经整理好了，请大家看一下。",
            "报告的第二部分还需要补充一些数据。",
            "周六中午我们在老地方吃饭，你有空吗？",
            "我的火车晚上六点到，不用来接我。",
            "测试的问题已经修好了，麻烦你帮忙审一下代码。",
            "妈妈说天气冷了，让你记得多穿衣服。",
            "下次讨论主要是预算和值班表。",
            "有什么意见请告诉我，我再发给其他同事。",
        ],
    ),
}
_SPAM_PHRASES = {
    "en": (
        ["You have WON a cash prize", "Cheap pills, no prescription", "Instant loan approved", "Act now!"],
        [
            "Congratulations, you are our lucky winner!",
            "Claim your FREE cash prize now, this offer expires tonight!",
            "Buy cheap pills online with no prescription, 90% off.",
            "Your instant loan is approved, no credit check needed!",
            "Click here now to unlock your exclusive bonus.",
            "Earn $5000 a week from home, 100% guaranteed!",
            "Send your bank details to receive the funds.",
            "Limited stock, lowest prices, order today!",
        ],
    ),
    "zh": (
        ["优惠代开各类发票", "恭喜您中奖了", "无抵押贷款当天放款", "限时特价抢购"],
        [
            "本公司长期优惠代开各类正规发票，点数低！",
            "恭喜您获得十万元大奖，请立即点击领取！",
            "无抵押无担保，快速贷款，当天放款！",
            "全场一折起，限时抢购，错过再等一年！",
            "在家兼职日赚千元，名额有限！",
            "加客服微信即送现金红包！",
            "验证后付款，保真可查，欢迎来电咨询！",
            "注册就送体验金，百分百提现！",
        ],
    ),
}


def compose_message(sender: str, subject: str, text: str, seed: int, mailer: str = "Mailer 1.0") -> bytes:
    """Return a plain-text UTF-8 message. Its Message-ID is made of `seed` and `sender`."""
    return (
        f"From: {sender}\nTo: you@example.org\nSubject: {subject}\n"
        f"Message-ID: <{seed}.{sender}>\nX-Mailer: {mailer}\nMIME-Version: 1.0\n"
        f"Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n\n{text}\n"
    ).encode()


def _choose_subject_and_text(phrases: tuple[list[str], list[str]], seed: int) -> tuple[str, str]:
    subjects, sentences = phrases
    rng = random.Random(seed)
    return rng.choice(subjects), "\n".join(rng.sample(sentences, 4))


def generate_ham(seed: int, language: str = "en") -> bytes:
    """Return the ham message for `seed` in `language`, which is "en" or "zh"."""
    sender = f"{('office', 'family', 'club', 'team')[seed % 4]}@example.org"
    return compose_message(sender, *_choose_subject_and_text(_HAM_PHRASES[language], seed), seed)


def generate_spam(seed: int, language: str = "en") -> bytes:
    """Return the spam message for `seed` in `language`, which is "en" or "zh"."""
    sender = f"promo{seed}@best-deals{seed % 7}.example"
    return compose_message(
        sender, *_choose_subject_and_text(_SPAM_PHRASES[language], seed), seed, "BulkBlast Pro"
    )
