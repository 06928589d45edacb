// One run's part of the page. It holds the selection, which its four cards show.

class Pane {
  constructor(id, onChoice) {
    Object.assign(this, { id, onChoice, query: "" });
    this.summary = h("header.summary");
    this.chart = h("section.card.chart");
    this.usage = new UsageChart((span) => this.choose(span));
    this.timeline = new Timeline(this);
    this.inspector = new Inspector(this);
    this.grid = h("div.grid", {}, this.chart, this.usage.node, this.timeline.node, this.inspector.node);
    this.node = h("article.pane", {}, this.summary, this.grid);
  }

  /** Show a run, or a later copy of the same one. `other` is the run beside it. */
  load(run, other) {
    const { selected, timeline } = this;
    const { scrollTop, scrollHeight, clientHeight } = timeline.scroller;
    Object.assign(this, { run, other, selected: run.byPath.get(selected?.path) ?? run.root });
    const counted = run.requests.some((request) => request.cost || sum(request.tokens ?? []));
    this.grid.classList.toggle("no-usage", !counted);
    this.drawSummary();
    this.usage.draw(run.requests);
    timeline.draw();
    if (selected && scrollTop + clientHeight >= scrollHeight - ROW) timeline.scroller.scrollTop = timeline.scroller.scrollHeight;
    this.drawSelection(selected?.seq === this.selected.seq && selected.status === this.selected.status);
  }

  drawSummary() {
    const { name, id, status, began, owner, forkOf, usage, requests, root, copied } = this.run;
    const figure = (label, value) => h("div.figure", {}, h("dt", {}, label), h("dd", {}, value));
    const input = usage.input_tokens;
    fill(this.summary,
      h("div.title", {}, h("h1", {}, name, pill(status)),
        h("span.dim", {}, [id, ...owner, forkOf && `fork of ${forkOf}`, date(began)].filter(Boolean).join(" \u00b7 "))),
      h("dl", {}, figure("Time", duration(root.end)),
        requests.length > 0 && figure("Requests", count(requests.filter(({ seq }) => seq >= copied).length)),
        input > 0 && [
          figure("Tokens in", compact(input)),
          figure("Tokens out", compact(usage.output_tokens)),
          figure("From cache", `${Math.floor((usage.cache_read_tokens / input) * 100)}%`),
        ],
        (input > 0 || usage.cost > 0) && figure("Cost", dollars(usage.cost))));
  }

  /** `unchanged` spares the inspector, so that news doesn't close what the reader has opened. */
  drawSelection(unchanged) {
    const { frame, drawing } = flowchartView(this.run, this.selected, (span) => this.choose(span));
    const { scrollTop = 0 } = this.canvas ?? {};
    this.canvas = h("div.canvas", {}, drawing);
    fill(this.chart, h("header", {}, h("h2", {}, "Path"), h("nav.aside", {}, this.crumbs(frame))), this.canvas);
    this.canvas.scrollTop = scrollTop;
    let above = this.selected;
    while (above && !above.request) above = above.parent;
    this.usage.show(above?.request);
    if (!unchanged) this.inspector.draw();
  }

  /** The charts from the run's own down to this one. */
  crumbs({ span }) {
    const above = span.parent ? [...this.crumbs(span.parent.frame), " \u203a "] : [];
    return [...above, h("button", { onclick: () => this.choose(span) }, span.name)];
  }

  select(span) {
    this.selected = span;
    this.drawSelection();
    this.timeline.reveal(span);
  }

  choose(span) {
    if (!span) return;
    this.select(span);
    this.onChoice(this);
  }

  move(by) {
    const { rows } = this.timeline;
    this.choose(rows[Math.min(rows.length - 1, Math.max(0, rows.indexOf(this.selected) + by))]);
  }

  search(query) {
    this.query = query;
    this.timeline.draw();
    this.timeline.reveal(this.selected);
    this.inspector.draw();
  }

  /** How a step compares with the one at the same path in the other run. */
  difference(span) {
    if (!this.other) return "";
    const twin = this.other.byPath.get(span.path);
    if (!twin) return "only here";
    const deeds = ({ facts, writes, request, note }) => [
      note, ...facts.values(), ...writes.map((write) => write.value),
      ...(request ? [request.model, request.system, request.tools, request.reply, ...request.added] : []),
    ];
    const [ours, theirs] = [deeds(span), deeds(twin)];
    return ours.length === theirs.length && ours.every((deed, n) => deed === theirs[n]) ? "" : "differs";
  }
}
