import pytest

from agentfootprint import Agent, Image, InvalidUsage, mock, tool_call

CLEAN = "---\nname: billing\ndescription: Refunds and invoices\n---\n\nRead the policy.\n\n---\nThen act.\n"


@pytest.fixture
def skills(tmp_path):
    home = tmp_path / "skills" / "billing"
    (home / "references").mkdir(parents=True)
    (home / "SKILL.md").write_text(CLEAN)
    (home / "references" / "policy.md").write_text("Thirty days.")
    (home / "logo.png").write_bytes(b"\x89PNG")
    (home / ".env").write_text("SECRET")
    (tmp_path / "outside.txt").write_text("SECRET")
    (home / "link.txt").symlink_to(tmp_path / "outside.txt")
    (tmp_path / "skills" / "README.md").write_text("Not a skill.")
    return home.parent


async def requests(model, folder, *paths):
    reads = [tool_call("read_billing_file", path=path) for path in paths]
    llm = model(tool_call("read_skill", name="billing"), reads or "done", "done")
    await Agent.create(llm).skills(folder).build().run("go")
    return llm.requests


async def test_a_skill_shows_its_description_then_its_body_then_the_files_that_are_asked_for(model, skills):
    first, second, third = await requests(model, skills, "references/policy.md", "logo.png")

    assert "billing: Refunds and invoices" in first.tools[0].description and "policy" not in repr(first)
    assert "Read the policy.\n\n---\nThen act." in second.messages[-1].text and "Thirty" not in repr(second)
    assert [m.content for m in third.messages[-2:]] == [
        "Thirty days.",
        (Image(b"\x89PNG", "image/png", name="logo.png"),),
    ]


async def test_nothing_hidden_or_outside_the_folder_is_read(model, skills):
    paths = [
        "../../outside.txt",
        str(skills.parent / "outside.txt"),
        "link.txt",
        ".env",
        "a\0b",
        "references",
    ]
    last = (await requests(model, skills, *paths))[-1]
    assert all("has no file" in m.text for m in last.messages[-len(paths) :]) and "SECRET" not in repr(last)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN.replace("---\n", "---  \n", 2),
        CLEAN.replace("name: billing", "Name: Billing").replace("description: ", "Description: >\n  "),
        CLEAN.replace("billing", "billing  # ours\nargument-hint: [order] [amount]"),
        CLEAN.replace("Refunds and invoices", "Refunds\n    and invoices\nmetadata:\n  version: 1"),
    ],
)
async def test_a_file_as_people_save_it_loads_like_a_clean_one(model, skills, saved):
    clean = await requests(model, skills)
    (skills / "billing" / "SKILL.md").unlink()
    (skills / "billing" / "Skill.md").write_bytes(saved.encode())
    assert repr(await requests(model, skills / "billing")) == repr(clean)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"Just text.", "---"),
        (b"---\nname: billing\n---\n", "description"),
        (b"---\nname: a b\ndescription: d\n---\n", "hyphens"),
        (b'---\nname: a\ndescription: "Unclosed\n---\n', "YAML"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_path_and_cause(skills, saved, cause):
    (skills / "billing" / "SKILL.md").write_bytes(saved)
    with pytest.raises(InvalidUsage, match=rf"SKILL\.md .*{cause}"):
        Agent.create(mock("")).skills(skills)


def test_a_header_pasted_with_no_break_spaces_reads_like_a_typed_one(tmp_path):
    (tmp_path / "SKILL.md").write_text("---\nname:\xa0billing\ndescription:\xa0Refunds\n---\nGo.", "utf-8")
    result = Agent.create(mock("Hi.")).skills(tmp_path).build().run_sync("Hi")
    assert "billing: Refunds" in repr(result.trace.request(1).request)


@pytest.mark.parametrize("typed", ["Use when: a refund is due", "For order #12 and later", "`git` help"])
async def test_an_unquoted_description_reaches_the_model_as_typed(model, skills, typed):
    (skills / "billing" / "SKILL.md").write_text(CLEAN.replace("Refunds and invoices", typed))
    assert f"billing: {typed}" in (await requests(model, skills))[0].tools[0].description


async def test_skills_are_found_in_groups_and_through_links_but_not_among_clutter(model, skills, monkeypatch):
    for folder, name in [("finance/tax", "tax"), (".trash/billing", "billing"), ("../shared/pdf", "pdf")]:
        (skills / folder).mkdir(parents=True)
        (skills / folder / "SKILL.md").write_text(CLEAN.replace("billing", name))
    (skills / "pdf").symlink_to(skills.parent / "shared/pdf")
    (skills / "finance/loop").symlink_to(skills)
    (skills / "billing/node_modules").mkdir()
    (skills / "billing/node_modules/index.js").touch()
    monkeypatch.setenv("HOME", str(skills.parent))

    first, second = await requests(model, "~/skills")
    assert all(f"{name}: Refunds" in first.tools[0].description for name in ("billing", "tax", "pdf"))
    assert "references/policy.md" in second.messages[-1].text and "index.js" not in second.messages[-1].text
    assert "tax" not in (await requests(model, skills / "billing/SKILL.md"))[0].tools[0].description
