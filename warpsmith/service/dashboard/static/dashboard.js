// The theme's switch and the live updates. Every page works without this file.
"use strict";

const POLL_MILLISECONDS = 2000;
const root = document.documentElement;

function savedTheme(theme) {
  try {
    if (theme) localStorage.setItem("theme", theme);
    return localStorage.getItem("theme");
  } catch {
    return theme; // the browser forbids storage
  }
}

function offerTheme(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
  const show = () => button.setAttribute("aria-pressed", isDark());
  button.addEventListener("click", () => {
    root.dataset.theme = savedTheme(isDark() ? "light" : "dark");
    show();
  });
  system.addEventListener("change", show);
  button.hidden = false;
  show();
}

// Changes only what differs, so that focus, selection, scrolling and open folds stay, and a screen
// reader hears only the log's new lines.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const key = (node) => `${node.nodeName} ${node.id ?? ""} ${node.classList?.[0] ?? ""}`;
  const isContent = (node) => node.nodeType === Node.ELEMENT_NODE || !isLayout(node);
  const waiting = Map.groupBy([...old.childNodes].filter(isContent), key);
  const pairs = [...fresh.childNodes]
    .filter(isContent)
    .map((child) => [waiting.get(key(child))?.shift(), child]);
  for (const gone of [...waiting.values()].flat()) gone.remove();
  let place = old.firstChild;
  for (const [kept, child] of pairs) {
    while (place && !isContent(place)) place = place.nextSibling;
    if (kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? child, place);
    if (kept) update(kept, child);
  }
}

// The space between two blocks, which would otherwise be paired with the wrong one.
function isLayout(text) {
  return !text.nodeValue.trim() && text.parentNode.matches("main, section, tbody, ul, .log");
}

function follow(panel) {
  const [status, button] = [panel.querySelector("span"), panel.querySelector("button")];
  let isPaused = false;
  const say = (text) => {
    panel.dataset.state = text === "Live" ? "live" : "still";
    if (status.textContent !== text) status.textContent = text;
  };
  const refresh = async () => {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
    if (response.status === 401 || response.redirected) return location.reload();
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (isPaused) return;
    const log = document.querySelector("#log .log");
    const wasAtEnd = log && log.scrollHeight - log.scrollTop - log.clientHeight < 24;
    for (const id of ["main", "navigation"]) {
      update(document.getElementById(id), page.getElementById(id));
    }
    if (wasAtEnd) log.scrollTop = log.scrollHeight;
    say("Live");
  };
  const poll = async () => {
    if (!isPaused && !document.hidden) await refresh().catch(() => say("No answer. Retrying"));
    if (document.querySelector("main[data-live]")) setTimeout(poll, POLL_MILLISECONDS);
    else panel.remove();
  };
  button.addEventListener("click", () => {
    isPaused = !isPaused;
    button.textContent = isPaused ? "Resume updates" : "Pause updates";
    say(isPaused ? "Paused" : "Live");
  });
  status.hidden = button.hidden = false;
  say("Live");
  setTimeout(poll, POLL_MILLISECONDS);
}

if (savedTheme()) root.dataset.theme = savedTheme(); // before the first paint

addEventListener("DOMContentLoaded", () => {
  const [theme, live, log] = ["#theme", "#live", "#log .log"].map((s) => document.querySelector(s));
  if (theme) offerTheme(theme);
  if (live) follow(live);
  if (log) log.scrollTop = log.scrollHeight;
});
