import pytest

from nbfilter.config import MaildirSettings
from nbfilter.mail.folder_roles import FolderRoleResolver, decode_utf7, encode_utf7, get_display_name


@pytest.mark.parametrize(
    ("role", "folders"),
    [
        ("inbox", ["", "INBOX", "Inbox"]),
        ("junk", [".Junk E-mail", ".INBOX.Junk", "[Gmail].Spam", ".垃圾邮件", ".&V4NXPpCuTvY-", "Junk/Old"]),
        ("trash", [".Trash.Junk", "[Gmail]/Bin", ".已删除"]),
        ("junk", [".Work.Spam", "Archive/2020/Junk/Old", ".Bulk", "Old/Ongewenste e-mail"]),
        ("trash", [".Work.Trash.Spam", ".EXPUNGED", "Archive/已删除"]),
        (
            "junk",
            [".Pourriel", "Gereksiz E-posta", ".Posta indesiderata", "[Gmail]/스팸함", ".Спам", "迷惑メール"],
        ),
        ("trash", [".Gelöschte Objekte", "削除済みアイテム", "[Gmail]/Çöp Kutusu", ".Удалённые"]),
        ("sent", ["Gesendete Elemente", "[Gmail]/Messages envoyés", ".Отправленные"]),
        ("archive", [".Archives.2020"]),
        ("ambiguous", [".垃圾箱"]),
        ("other", [".Work.Sent", ".INBOX.Lists", ".Junkyard", ".&bad-"]),
        ("other", ["spam.example.org", "spam.example.org/2024", "archive.org", "INBOX/trash.example.org"]),
        ("junk", ["INBOX.Junk", "Junk/example.org", ".Junk.example.org"]),
    ],
)
def test_default_names_need_no_configuration(role, folders):
    assert set(map(FolderRoleResolver(MaildirSettings()).get_role, folders)) == {role}


def test_configured_names_override_default_names():
    roles = FolderRoleResolver(
        MaildirSettings(junk_folders=("垃圾箱",), ham_folders=("Junk/Good", "Work/Spam"))
    )
    assert roles.get_role(".Work.Spam.2020") == "archive"
    assert (roles.get_role(".垃圾箱"), roles.get_role(".Junk.Good")) == ("junk", "archive")
    assert roles.find_junk_folder([".Junk", ".垃圾箱"]) == ".垃圾箱"


@pytest.mark.parametrize(("name", "encoded"), [("垃圾邮件", "&V4NXPpCuTvY-"), ("R&D 台北", "R&-D &U,BTFw-")])
def test_modified_utf7_round_trips(name, encoded):
    assert (encode_utf7(name), decode_utf7(encoded)) == (encoded, name)


def test_folder_name_with_lone_surrogate_is_not_decoded():
    assert get_display_name(".&2AA-") == "&2AA-"
