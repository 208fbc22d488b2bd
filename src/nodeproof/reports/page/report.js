"use strict";
document.documentElement.classList.add("scripted");

document.addEventListener("DOMContentLoaded", () => {
  const PAGE = 25;
  const byId = (id) => document.getElementById(id);
  const [form, search, group, subject, map, list] = ["filters", "search", "group", "subject", "map", "list"].map(byId);
  const hosts = JSON.parse(byId("hosts").textContent).map((host) => host.toLowerCase());
  const rows = [...map.tBodies[0].rows];
  const findings = [...list.children];

  const remembered = (work) => {
    const answers = new Map();
    return (key) => (answers.has(key) ? answers : answers.set(key, work(key))).get(key);
  };
  const nodesOf = remembered((element) =>
    element.dataset.nodes.split(",").flatMap((span) => {
      const [first, last = first] = span.split("-").map(Number);
      return Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
    }),
  );
  const textOf = remembered((element) =>
    [...element.querySelectorAll(element.matches("tr") ? "td" : "summary code, dd")]
      .map((part) => part.textContent.toLowerCase())
      .join("\n"),
  );
  const labelOf = (row) => row.querySelector(".nodes").textContent;

  const showAllButton = remembered((container) => {
    const button = Object.assign(document.createElement("button"), { type: "button", className: "show-all" });
    (container.closest("table") ?? container).after(button);
    return button;
  });

  // Shows the first page of `matching`, and hides the container's other children.
  function show(container, matching, most = PAGE) {
    const shown = new Set(matching.slice(0, most));
    for (const child of container.children) child.hidden = !shown.has(child);
    if (container.children.length <= PAGE) return;
    const button = showAllButton(container);
    button.hidden = matching.length <= most;
    button.textContent = `Show all ${matching.length.toLocaleString("en")}`;
    button.onclick = () => {
      show(container, matching, Infinity);
      const next = matching[most].querySelector("summary, button") ?? Object.assign(matching[most], { tabIndex: -1 });
      next.focus({ preventScroll: true });
    };
  }

  // A node's whole name, or a range from the map, means those nodes alone: cn1 does not find cn10.
  function term(word) {
    const row = word.includes(",") || word.includes("[") ? rows.find((r) => labelOf(r).toLowerCase() === word) : null;
    const named = row ? new Set(nodesOf(row)) : hosts.includes(word) ? new Set([hosts.indexOf(word)]) : null;
    return named
      ? { inText: () => false, onNode: (node) => named.has(node) }
      : { inText: (text) => text.includes(word), onNode: (node) => hosts[node].includes(word) };
  }

  function matchingNodes(element, terms, text) {
    const unmet = terms.filter((each) => !each.inText(text));
    return nodesOf(element).filter((node) => unmet.every((each) => each.onNode(node)));
  }

  function filter() {
    const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean).map(term);
    const chosen = Boolean(group.value || subject.value);
    const narrowed = chosen || terms.length > 0;
    const hit = new Set();
    const matching = findings.filter((finding) => {
      if (group.value && finding.dataset.group !== group.value) return false;
      if (subject.value && finding.dataset.subject !== subject.value) return false;
      const body = finding.querySelector("tbody");
      const parts = (body ? [...body.rows] : [finding]).filter((part) => {
        if (!narrowed) return true;
        const nodes = matchingNodes(part, terms, `${textOf(finding)}\n${textOf(part)}`);
        nodes.forEach((node) => hit.add(node));
        return nodes.length > 0;
      });
      if (body) show(body, parts);
      return parts.length > 0;
    });
    const matchingRows = rows.filter(
      (row) =>
        !narrowed || nodesOf(row).some((node) => hit.has(node)) || (!chosen && matchingNodes(row, terms, "").length),
    );
    show(list, matching);
    show(map.tBodies[0], matchingRows);
    if (narrowed && matching.length <= 5) for (const finding of matching) finding.open = true;
    byId("matches").textContent = narrowed ? `${matching.length} of ${findings.length} findings` : "";
  }

  function narrow(words = "", onSubject = "") {
    [search.value, subject.value, group.value] = [words, onSubject, ""];
    filter();
  }

  function reveal(id) {
    const finding = byId(id);
    if (!findings.includes(finding)) return;
    narrow();
    Object.assign(finding, { hidden: false, open: true }).scrollIntoView();
    finding.querySelector("summary").focus();
  }

  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", () => narrow());
  map.addEventListener("click", (event) => {
    const cell = event.target.closest("td, th");
    if (!cell || cell.matches(".standing, .when")) return;
    const heading = map.tHead.rows[0].cells[cell.cellIndex];
    const onSubject = heading.matches(".subject") && !cell.hasAttribute("colspan") ? heading.textContent : "";
    narrow(cell.parentElement.dataset.nodes ? labelOf(cell.parentElement) : "", onSubject);
    byId("nodes").scrollIntoView();
  });
  byId("summary").addEventListener("click", (event) => {
    const id = event.target.closest("a")?.hash.slice(1);
    if (!id?.startsWith("finding-")) return;
    event.preventDefault();
    reveal(id);
  });
  byId("expand")?.addEventListener("click", ({ target }) => {
    const open = target.textContent === "Expand all";
    for (const finding of findings) finding.open = open;
    target.textContent = open ? "Collapse all" : "Expand all";
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") narrow();
    if (event.key === "/" && event.target !== search && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      search.focus();
    }
  });

  filter();
  document.documentElement.classList.add("ready");
  reveal(location.hash.slice(1));
});
