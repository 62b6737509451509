import base64
from urllib.parse import quote

import pytest

from nbfilter.mail.domains import decode_host, get_registered_domain
from nbfilter.mail.links import MAX_DECODED_LINKS, extract_hosts
from nbfilter.mail.parser import parse_message
from nbfilter.mail.redirects import MAX_DECODING_DEPTH, MAX_DESTINATIONS

DESTINATION = "https://sign-in.example.net/a?b=c"


def list_hosts(*urls):
    return [host for host, _ in extract_hosts([(url, "") for url in urls], 40)]


def encode_base64(text):
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


@pytest.mark.parametrize(
    "path",
    [
        f"/url?q={DESTINATION}",
        f"/?url={quote(DESTINATION, safe='')}&data=05",
        f"/L0/{quote(quote(DESTINATION, safe=''))}/1",
        "/#HTTPS://user@Sign-In.example.net&x=1",
        "/?next=//sign-in.example.net",
        f"/ck/a?u=a1{encode_base64(DESTINATION)}&ntb=1",
        f"/c/{encode_base64(DESTINATION)}/12345",
        "/c/" + encode_base64(r'{"url":"https:\/\/sign-in.example.net"}'),
        "/amp/s/sign-in.example.net/a",
        "/v2/url?u=https-3A__sign-2Din.example.net_a&d=Dw",
        "/v3/__https://sign-in.example.net/a__;!!x$",
    ],
)
def test_redirector_and_destination_are_link_hosts(path):
    assert list_hosts(f"https://r.example{path}") == ["r.example", "sign-in.example.net"]


def test_google_translate_host_is_decoded():
    assert list_hosts("https://sign--in-example-net.translate.goog/a")[1:] == ["sign-in.example.net"]


def test_nested_redirectors_in_plain_text_are_decoded():
    inner_url = quote(f"https://b.example/?u={encode_base64(DESTINATION)}", safe="")
    links = parse_message(f"Subject: x\n\nSee https://a.example/?u={inner_url}".encode()).links
    assert [host for host, _ in links] == ["a.example", "b.example", "sign-in.example.net"]


@pytest.mark.parametrize(
    "path",
    ["/logo.png", "/amp/story.html", "/?email=ann@example.org", "/a//b.gif", "/eyJ0123456789", "/%ff%"],
)
def test_ordinary_link_has_one_host(path):
    assert list_hosts(f"https://a.example{path}") == ["a.example"]


def test_decoding_is_limited():
    urls = "".join(f"&u=http://h{index}.example" for index in range(50))
    assert len(list_hosts(f"http://a.example/?{urls}")) == 1 + MAX_DESTINATIONS
    url = DESTINATION
    for _ in range(MAX_DECODING_DEPTH + 1):
        url = quote(url, safe="")
    assert list_hosts(f"http://a.example/?u={url}") == ["a.example"]
    urls = [f"http://a.example/{index}" for index in range(MAX_DECODED_LINKS)]
    assert list_hosts(*urls, f"http://a.example/?u={DESTINATION}") == ["a.example"]


def test_destinations_do_not_displace_target_hosts():
    urls = [f"http://a{index}.example/?u=http://b{index}.example" for index in range(40)]
    assert list_hosts(*urls) == [f"a{index}.example" for index in range(40)]


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("BÜCHER.example", "xn--bcher-kva.example"),
        ("bu\u0308cher。example", "xn--bcher-kva.example"),
        ("XN--BCHER-KVA.example", "xn--bcher-kva.example"),
        ("faß.example", "xn--fa-hia.example"),
        ("example.भारत", "example.xn--h2brj9c"),
    ],
)
def test_link_and_sender_hosts_are_in_punycode(host, expected):
    assert list_hosts(f"http://{host}/", f"http://{quote(host)}/") == [expected]
    encoded_host = host.encode()
    parsed = parse_message(
        b"Content-Type: text/plain\nSubject: %s\nFrom: a@%s\n\nx" % (encoded_host * 5, encoded_host)
    )
    assert parsed.sender == f"a@{expected}"


def test_chinese_text_after_a_host_is_not_part_of_it():
    assert list_hosts("www.example.com地址", "http://ab中.example") == [
        "www.example.com",
        "xn--ab-ry2c.example",
    ]


def test_displayed_host_is_in_punycode():
    links = [("http://a.example", "bücher.example"), ("http://a.example", "请访问a.example")]
    assert extract_hosts(links, 40) == (("a.example", "xn--bcher-kva.example"), ("a.example", ""))


def test_punycode_public_suffix_is_recognized():
    assert get_registered_domain("www.shop.xn--55qx5d.cn") == "shop.xn--55qx5d.cn"


@pytest.mark.parametrize("host", ["xn--bank-.example", "xn--.example", "xn--99999999.example"])
def test_invalid_punycode_is_not_decoded(host):
    assert decode_host(host) == host
