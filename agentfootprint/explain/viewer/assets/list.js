// A store's runs, the latest first.

const { title } = await pageData();
const ticked = new Set();
const link = (runs) => `run?${new URLSearchParams(runs.map((key) => ["run", key]))}`;
const compare = h("button.button", { disabled: "", onclick: () => location.assign(link([...ticked])) }, "Compare two");
const total = h("span.dim");
const body = h("tbody");
const query = new URLSearchParams(location.search);
const before = query.get("before") ?? "";
const sought = () => byId("search").value.trim();
let shown;

function row({ key, id, name, status, owner, records, updated }) {
  const onchange = ({ target }) => {
    ticked[target.checked ? "add" : "delete"](key);
    compare.disabled = ticked.size !== 2;
  };
  const box = h("input", { type: "checkbox", "aria-label": `Compare ${id}`, checked: ticked.has(key) ? "" : undefined, onchange });
  const cells = [box, h("a", { href: link([key]) }, id), name, pill(status), owner, count(records), date(updated)];
  return h("tr", {}, cells.map((cell) => h("td", {}, cell)));
}

function show(found) {
  if (shown === (shown = JSON.stringify(found))) return;
  fill(body, found.runs.map(row));
  const pageLink = (text, before) => [" \u00b7 ", h("a", { href: `?${new URLSearchParams({ find: sought(), before })}` }, text)];
  fill(total, plural(found.runs.length, "run"), before && pageLink("Latest", ""), found.earlier && pageLink("Earlier", found.earlier));
}

const columns = ["", "Run", "Name", "Status", "Owner", "Records", "Updated"];
fill(byId("main"), h("article.listing", {},
  h("header.summary", {}, h("div.title", {}, h("h1", {}, title), total), compare),
  h("div.card", {}, h("table", {}, h("thead", {}, h("tr", {}, columns.map((name) => h("th", {}, name)))), body))));
byId("search").placeholder = "Search by id, name, status or owner";
byId("search").value = query.get("find") ?? "";
byId("help").hidden = true;
poll(() => `runs.json?${new URLSearchParams({ find: sought(), before })}`, show);
