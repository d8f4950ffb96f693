// Every page works without this file. It adds the theme switch, the filters and the copy buttons.
"use strict";

const page = document.documentElement;
page.classList.add("with-script");

// Some browsers refuse storage and history to a page that was opened from a file.
function attempt(action) {
  try { return action(); } catch { return null; }
}

const savedTheme = attempt(() => localStorage.getItem("stepspec-theme"));
if (savedTheme) page.dataset.theme = savedTheme;

function switchTheme() {
  const dark = page.dataset.theme ? page.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  page.dataset.theme = dark ? "light" : "dark";
  attempt(() => localStorage.setItem("stepspec-theme", page.dataset.theme));
}

function applyFilters(form) {
  const chosen = new FormData(form);
  const words = chosen.get("q").toLowerCase().split(/\s+/);
  const items = [...document.querySelectorAll("[data-name]")];
  for (const item of items) {
    const { name, area, status } = item.dataset;
    item.hidden = !(
      words.every((word) => name.toLowerCase().includes(word)) &&
      (!chosen.get("area") || area === chosen.get("area")) &&
      (!status || chosen.getAll("status").includes(status))
    );
  }
  hideEmptyGroups();
  const hidden = items.filter((item) => item.hidden).length;
  form.querySelector("output").value = hidden ? `${items.length - hidden} of ${items.length} shown` : "";
}

function hideEmptyGroups() {
  for (const group of document.querySelectorAll("[data-group]")) {
    group.hidden = !group.querySelector("[data-name]:not([hidden])");
  }
}

// The filters are kept in the URL, so that a filtered page can be linked to.
function wireFilters(form) {
  const given = new URLSearchParams(location.search);
  for (const field of form.querySelectorAll("[name]")) {
    if (field.type !== "checkbox") field.value = given.get(field.name) ?? "";
    else if (given.has("q")) field.checked = given.getAll("status").includes(field.value);
  }
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    applyFilters(form);
    attempt(() => history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`));
  });
  applyFilters(form);
}

// Show the result that the URL links to, even if the filters hide it.
function showLinked() {
  const linked = document.getElementById(attempt(() => decodeURIComponent(location.hash.slice(1))));
  if (!linked) return;
  for (let holder = linked; holder; holder = holder.parentElement) holder.hidden = false;
  linked.querySelector("details")?.setAttribute("open", "");
  linked.scrollIntoView();
}

async function copyScript(button) {
  const script = button.parentElement.querySelector("pre");
  try {
    await navigator.clipboard.writeText(script.textContent);
    button.textContent = "Copied";
  } catch {
    script.parentElement.open = true;
    getSelection().selectAllChildren(script);
    button.textContent = "Selected";
  }
}

addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme").addEventListener("click", switchTheme);
  document.querySelectorAll("form.filters").forEach(wireFilters);
  document.addEventListener("click", ({ target }) => target.matches(".copy") && copyScript(target));
  addEventListener("hashchange", showLinked);
  showLinked();
});
