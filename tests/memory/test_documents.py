"""Indexing and searching texts and folders."""

import unicodedata

import pytest
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from agentfootprint.memory import (
    Documents,
    EmbedderChanged,
    EmbeddingFailed,
    MockEmbedder,
    UnreadableDocument,
)
from footprint.errors import InvalidUsage
from footprint.identity import Identity

LEAVE = """# Handbook

## Leave

Parental leave lasts sixteen weeks at the café.

```sh
# not a heading
```

## Travel

Trains are booked in second class.
"""
PAGE = """<html><head><title>Office</title><meta charset="{charset}"><style>p {{color: red}}</style></head>
<body><nav>Sitemap</nav><script>var tracker</script><p>Welcome.</p>
<h1>Parking</h1><p>Bicycles go <a href="/b">behind</a> the café &amp; bar.</p>
<table><tr><th>Level</th><th>Spaces</th></tr><tr><td>Basement</td><td>40</td></tr></table></body></html>"""


class Counting(MockEmbedder):
    def __init__(self, name="counting", dimensions=256):
        super().__init__(dimensions)
        self.name, self.texts, self.fail_after = name, [], None

    async def embed(self, texts, *, query=False):
        if self.fail_after is not None and len(self.texts) >= self.fail_after:
            raise EmbeddingFailed("down")
        self.texts += [] if query else texts
        return await super().embed(texts)


def write_pdf(path, *pages, password=None):
    def dictionary(**entries):
        named = {k: NameObject(v) if isinstance(v, str) else v for k, v in entries.items()}
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in named.items()})

    writer = PdfWriter()
    for text in pages:
        page, content = writer.add_blank_page(600, 800), DecodedStreamObject()
        font = dictionary(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F1=font))
        content.set_data(f"BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(path)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "handbook"
    (folder / "office").mkdir(parents=True)
    (folder / "leave.md").write_text(LEAVE, "utf-8")
    (folder / "notes.txt").write_text("The boiler is serviced in October.")
    (folder / "office" / "parking.html").write_text(PAGE.format(charset="utf-8"), "utf-8")
    write_pdf(folder / "pay.pdf", "Contents", "Salaries are paid on the last Friday.")
    return folder


async def best(documents, query, **options):
    return [(passage.citation, passage.text) for passage in await documents.search(query, 1, **options)]


@pytest.mark.parametrize("embedder", [None, "mock"])
async def test_each_format_is_found_and_cited(folder, embedder):
    documents = Documents(embedder=embedder)
    assert len((await documents.index(folder)).indexed) == 4
    assert await best(documents, "trains") == [
        ("handbook/leave.md, Handbook > Travel", "Trains are booked in second class.")
    ]
    assert await best(documents, "boiler") == [("handbook/notes.txt", "The boiler is serviced in October.")]
    assert await best(documents, "salaries") == [
        ("handbook/pay.pdf, page 2", "Salaries are paid on the last Friday.")
    ]
    [(citation, text)] = await best(documents, "bicycles")
    assert citation == "handbook/office/parking.html, Parking"
    assert "Bicycles go behind the café & bar." in text and "| Basement | 40 |" in text
    assert await documents.search("tracker sitemap color", mode="lexical") == []


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("a.md", LEAVE.encode("utf-8-sig")),
        ("a.md", LEAVE.replace("\n", "\r\n").encode()),
        ("a.md", LEAVE.replace("\n", "\r").encode()),
        ("a.md", ("\n\n" + LEAVE.replace("\n\n", "  \n\n\n\n")).encode()),
        ("a.md", unicodedata.normalize("NFD", LEAVE).encode()),
        ("a.md", LEAVE.replace("sixteen weeks", "sixteen\xa0weeks").encode()),
        ("a.md", ("---\ntitle: Staff\n---\n" + LEAVE).encode()),
        ("A.MD", LEAVE.encode()),
        ("a.html", PAGE.format(charset="windows-1252").encode("cp1252")),
        ("a.HTM", PAGE.format(charset="utf-16").encode("utf-16")),
        (
            "a.html",
            PAGE.format(charset="utf-8").replace("\n", "\r\n").replace("</head>", "").encode("utf-8-sig"),
        ),
    ],
    ids=range(11),
)
async def test_files_as_people_save_them_index_like_clean_ones(tmp_path, name, saved):
    clean, real = Documents(), Documents()
    is_page = "htm" in name.lower()
    await clean.add(
        PAGE.format(charset="utf-8") if is_page else LEAVE,
        source=name,
        format="html" if is_page else "markdown",
    )
    (tmp_path / name).write_bytes(saved)
    await real.index(tmp_path / name)
    assert await best(real, "cafe") == await best(clean, "cafe") != []


async def test_only_what_changed_is_embedded_again_even_in_another_process(folder, tmp_path):
    await Documents(tmp_path / "index.db", embedder=Counting()).index(folder)
    documents = Documents(tmp_path / "index.db", embedder=(embedder := Counting()))
    assert len((await documents.index(folder)).unchanged) == 4
    (folder / "leave.md").write_text(LEAVE.replace("second", "first"), "utf-8")
    (folder / "notes.txt").unlink()
    report = await documents.index(folder)
    assert (report.indexed, report.removed) == (["handbook/leave.md"], ["handbook/notes.txt"])
    assert embedder.texts == ["Handbook > Travel\nTrains are booked in first class."]
    assert await documents.search("boiler second", mode="lexical") == []
    await documents.remove("handbook")
    assert await documents.search("trains salaries bicycles") == []


async def test_indexing_that_was_cut_off_leaves_nothing_stale():
    documents = Documents(embedder=(embedder := Counting()), passage_size=50)
    embedder.fail_after = 1
    with pytest.raises(EmbeddingFailed):
        await documents.add(
            "\n\n".join(f"The walrus numbered {n} is in the pool." for n in range(100)), source="zoo"
        )
    embedder.fail_after = None
    assert await documents.search("walrus")
    await documents.add("Only herons now.", source="zoo")
    assert await documents.search("walrus") == []


async def test_unreadable_files_are_reported_and_the_rest_are_indexed(folder, tmp_path, caplog):
    (folder / "legacy.txt").write_bytes("Crème brûlée".encode("cp1252"))
    (folder / "broken.pdf").write_bytes(b"%PDF-1.4 nonsense")
    (folder / "deep.html").write_text("<div>" * 3000)
    (folder / "logo.png").write_bytes(b"\x89PNG")
    (folder / "empty.md").touch()
    (folder / ".secret.md").write_text("password")
    (tmp_path / "outside.md").write_text("password")
    (folder / "link.md").symlink_to(tmp_path / "outside.md")
    write_pdf(folder / "scan.pdf", "")
    write_pdf(folder / "locked.pdf", "Secret", password="sesame")
    write_pdf(folder / "no-printing.pdf", "Zebras", password="")
    with (folder / "huge.txt").open("wb") as huge:
        huge.truncate(51 * 2**20)
    documents = Documents()
    report = await documents.index(folder)
    causes = {"legacy.txt": "encoding=", "broken.pdf": "valid pdf", "deep.html": "nested", "logo.png": ".md"}
    causes |= {"scan.pdf": "OCR", "locked.pdf": "password", "huge.txt": "50 MB"}
    assert len(report.skipped) == len(causes) and "legacy.txt" in caplog.text
    assert all(cause in report.skipped[f"handbook/{name}"] for name, cause in causes.items())
    assert await documents.search("zebras") and not await documents.search("password")
    with pytest.raises(UnreadableDocument, match="save it as UTF-8"):
        await documents.index(folder / "legacy.txt")
    await documents.index(folder / "legacy.txt", encoding="cp1252")
    assert await best(documents, "creme") == [("legacy.txt", "Crème brûlée")]


async def test_a_long_unbroken_section_loses_no_word_and_embedded_images_are_left_out():
    documents = Documents(embedder=(embedder := Counting()), passage_size=50)
    text = " ".join(f"w{n}" for n in range(2000))
    await documents.add(f"![logo](data:image/png;base64,{'QUJD' * 9000}) {text}", format="markdown")
    indexed = " ".join(embedder.texts)
    assert set(text.split()) <= set(indexed.split()) and "QUJD" not in indexed


async def test_two_folders_of_one_name_do_not_erase_each_other(folder, tmp_path):
    (twin := tmp_path / "other" / "handbook").mkdir(parents=True)
    documents = Documents()
    await documents.index(folder)
    with pytest.raises(InvalidUsage, match="source="):
        await documents.index(twin)
    assert len((await documents.index(folder.rename(tmp_path / "moved"), source="handbook")).unchanged) == 4


def test_the_progress_bar_shows_when_asked_and_not_in_a_pipe(folder, capsys):
    Documents().index_sync(folder)
    assert capsys.readouterr().err == ""
    Documents().index_sync(folder, progress=True)
    assert "4/4" in capsys.readouterr().err


@pytest.mark.parametrize("changed", [Counting("other"), Counting(dimensions=64)], ids=["name", "size"])
async def test_a_changed_embedder_is_refused_until_the_documents_are_embedded_again(changed):
    store = (first := Documents(embedder=Counting())).store
    await first.add("Trains are booked in second class.")
    for attempt in (Documents(store, embedder=changed).search, Documents(store, embedder=changed).add):
        with pytest.raises(EmbedderChanged, match="reembed=True"):
            await attempt("trains")
    assert (
        len(await Documents(store, embedder=changed, reembed=True).search("trains booked", mode="vector"))
        == 1
    )
    with pytest.raises(EmbedderChanged):
        await first.search("trains")


async def test_documents_indexed_without_an_embedder_gain_vectors_when_one_is_added():
    await (lexical := Documents()).add("Trains are booked in second class.")
    assert await Documents(lexical.store, embedder="mock").search("trains booked", mode="vector")


async def test_a_tenants_documents_are_its_own():
    documents, acme = Documents(scope="tenant"), Identity("acme", "ann")
    await documents.add("The merger is in May.", identity=acme)
    assert await documents.search("merger", identity=Identity("acme", "bob"))
    assert not await documents.search("merger", identity=Identity("zeta", "ann")) + await documents.search(
        "merger"
    )
    with pytest.raises(InvalidUsage, match="identity="):
        await documents.add("For whom?")
    with pytest.raises(InvalidUsage, match="scope="):
        await Documents().add("Meant to be private.", identity=acme)
    await documents.store.forget(Identity("acme"))
    assert not await documents.search("merger", identity=acme)


@pytest.mark.parametrize("k", [-1, 0, "5"])
async def test_a_search_for_no_count_of_passages_is_refused(k):
    with pytest.raises(InvalidUsage, match="above zero"):
        await Documents().search("walrus", k)


@pytest.mark.parametrize(
    ("source", "left"), [("all/hr", ["all/hr-old/b.md"]), ("all/hr/a.md", ["all/hr-old/b.md"]), ("all/", [])]
)
async def test_a_folder_inside_the_indexed_one_can_be_removed(tmp_path, source, left):
    for name in ("all/hr/a.md", "all/hr-old/b.md"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("Salaries.")
    documents = Documents()
    await documents.index(tmp_path / "all")
    await documents.remove(source)
    assert [passage.source for passage in await documents.search("salaries")] == left
