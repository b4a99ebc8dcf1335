"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const dialog = document.querySelector("dialog");

// Strings are appended as text, so no name can become markup.
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function show(...children) {
  dialog.lastElementChild.replaceChildren(...children);
  dialog.showModal();
}

function compare(a, b) {
  return isNaN(a) || isNaN(b) ? a.localeCompare(b, "en", { numeric: true }) : a - b;
}

// Best first, then worst first, then the table's own order. Empty cells always go last.
function sort(heading, rows) {
  const table = heading.closest("table");
  const key = (row) => row.cells[heading.cellIndex].dataset.sort;
  const rising = heading.matches(".label") || rows.some((row) => "lower" in row.cells[heading.cellIndex].dataset);
  const orders = rising ? ["ascending", "descending"] : ["descending", "ascending"];
  const order = orders[orders.indexOf(heading.getAttribute("aria-sort")) + 1];
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  const sorted = [...rows];
  if (order) {
    heading.setAttribute("aria-sort", order);
    const sign = order === "ascending" ? 1 : -1;
    sorted.sort((a, b) => (key(a) === "") - (key(b) === "") || sign * compare(key(a), key(b)));
  }
  table.tBodies[0].append(...sorted);
}

function describeJob(id, prefix = "") {
  const job = data.jobs[id];
  if (!job) return element("p", `Job ${id} has not finished.`);
  const summary = element("summary", `${prefix}${job.name} (${job.device}) `);
  if (data.prefix && data.runs[id]) {
    const link = { href: data.prefix + data.runs[id], target: "_blank", rel: "noreferrer" };
    summary.append(Object.assign(element("a", "MLflow run"), link));
  }
  const details = element("details", summary);
  const fill = () => details.append(
    element("pre", `job ${id}, seed ${job.seed}\n${JSON.stringify(job.config, null, 2)}`),
    ...job.parents.map((parent) => describeJob(parent, "needs: ")),
  );
  details.addEventListener("toggle", fill, { once: true });
  return details;
}

function describeCell(cell) {
  const labels = [...cell.parentElement.querySelectorAll("th")].map((label) => label.dataset.sort);
  const column = cell.closest("table").rows[0].cells[cell.cellIndex].textContent.trim();
  const facts = [...cell.querySelectorAll("button, small")].map((part) => part.textContent);
  if (cell.dataset.n) facts.push(`${cell.dataset.n} images`);
  const marks = cell.querySelector("sup")?.textContent.split(",") ?? [];
  const notes = [...cell.closest("section").querySelectorAll(".notes sup")]
    .filter((mark) => marks.includes(mark.textContent))
    .map((mark) => mark.nextSibling.textContent);
  if (cell.dataset.gap) notes.unshift(`Paired difference from the best: ${cell.dataset.gap} points.`);
  const jobs = cell.dataset.jobs.split(" ").filter(Boolean).map((id) => describeJob(id));
  jobs[0]?.setAttribute("open", "");
  const title = element("h2", [...labels, column].filter(Boolean).join(" · "));
  show(title, ...[facts.join(" · "), ...notes].map((text) => element("p", text)), ...jobs);
}

for (const table of document.querySelectorAll("table")) {
  const rows = [...table.tBodies[0].rows];
  table.addEventListener("click", ({ target }) => {
    const heading = target.closest("thead th");
    const cell = target.closest("td[data-jobs]");
    if (heading) sort(heading, rows);
    if (cell) describeCell(cell);
  });
}
for (const image of document.querySelectorAll("figure img")) {
  image.addEventListener("click", () => show(image.cloneNode()));
  image.addEventListener("keyup", ({ key }) => key === "Enter" && image.click());
}
dialog.addEventListener("click", ({ target }) => {
  if (target === dialog || target.matches(".close")) dialog.close();
});
