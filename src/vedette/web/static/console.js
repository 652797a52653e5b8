// Live updates, keyboard shortcuts and the theme switch. Every page works without this file.
"use strict";

const REFRESH_MS = 3000;
const root = document.documentElement;
const queryAll = (selector) => [...document.querySelectorAll(selector)];

root.classList.add("has-js");
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme ?? systemTheme) === "dark" ? "light" : "dark";
  root.dataset.theme = theme;
  if (theme === systemTheme) localStorage.removeItem("theme");
  else localStorage.theme = theme;
}

function updateSelectionCount() {
  const label = document.getElementById("selection-count");
  if (label) label.textContent = `${queryAll(".row-select :checked").length} selected`;
}

// Replace each [data-live] region that differs in `page`, unless it has a checked row or selected text.
function updateLiveRegions(page) {
  document.title = page.title;
  for (const region of queryAll("[data-live]")) {
    const newRegion = page.getElementById(region.id);
    const selection = getSelection();
    const isInUse = region.querySelector(".row-select :checked") || (!selection.isCollapsed && region.contains(selection.anchorNode));
    if (!newRegion || isInUse || newRegion.innerHTML === region.innerHTML) continue;
    const focusedId = region.contains(document.activeElement) && document.activeElement.id;
    region.replaceChildren(...newRegion.childNodes);
    if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
  }
}

async function refreshPage() {
  try {
    const response = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(20000) });
    if (response.status === 401) return location.reload();
    if (response.ok) updateLiveRegions(new DOMParser().parseFromString(await response.text(), "text/html"));
    document.getElementById("offline").hidden = response.status < 500;
  } catch {
    document.getElementById("offline").hidden = false;
  }
  setTimeout(refreshPage, document.hidden ? 10 * REFRESH_MS : REFRESH_MS);
}

function moveRowFocus(step) {
  const rows = queryAll("[data-row]");
  const index = rows.findIndex((row) => row.closest("li, tr").contains(document.activeElement));
  rows[Math.max(0, Math.min(rows.length - 1, index + step))]?.focus();
}

// Return whether `key` is a shortcut. A [data-key] element is activated at once. A [data-focus] element changes an
// incident, so it is only focused, and waits for Enter.
function handleShortcut(key) {
  if (key === "j" || key === "k") return moveRowFocus(key === "j" ? 1 : -1), true;
  if (key === "x") return document.activeElement.closest("li")?.querySelector(".row-select input")?.click(), true;
  const target = queryAll("[data-key], [data-focus]").find(({ dataset }) => (dataset.key ?? dataset.focus) === key);
  if (target?.matches("input, [data-focus]")) target.focus();
  else target?.click();
  return Boolean(target);
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || (event.repeat && !"jk".includes(event.key))) return;
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Escape") event.target.blur();
  } else if (handleShortcut(event.key)) {
    event.preventDefault();
  }
});

document.addEventListener("click", async ({ target }) => {
  if (target.id === "theme") switchTheme();
  if (target.id === "select-all") {
    for (const checkbox of queryAll(".row-select input")) checkbox.checked = true;
    updateSelectionCount();
  }
  if (target.dataset.copy) {
    const source = document.getElementById(target.dataset.copy);
    getSelection().selectAllChildren(source);
    await navigator.clipboard.writeText(source.textContent);
    target.textContent = "Copied";
  }
});

// A closed <select> fires "change" for each arrow key or letter. Such a change waits for Enter or the Filter button.
let isKeyboardChange = false;

document.addEventListener("keydown", (event) => {
  if (!event.target.matches("[data-submit] select")) return;
  isKeyboardChange = !event.altKey && !["Enter", " ", "F4"].includes(event.key);
  if (event.key === "Enter" && event.target.form.querySelector("button:not(.no-js-only)")) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});

for (const type of ["keyup", "pointerdown"]) document.addEventListener(type, () => (isKeyboardChange = false));

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-submit] select")) {
    if (isKeyboardChange) target.form.querySelector("button").classList.remove("no-js-only");
    else target.form.requestSubmit();
  }
  updateSelectionCount();
});

document.addEventListener("DOMContentLoaded", () => {
  // An incident's link back to the list restores the list's filters.
  if (document.getElementById("list")) sessionStorage.list = location.search;
  const backLink = document.getElementById("back");
  if (backLink) backLink.search = sessionStorage.list ?? "";
  if (document.querySelector("[data-live]")) setTimeout(refreshPage, REFRESH_MS);
});
