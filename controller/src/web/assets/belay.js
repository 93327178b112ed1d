// Every page works without this. It keeps pages current, searches while you type, asks for a bond
// mode only when there is a bond, and stops a form from being sent twice.

const REFRESH_MS = 2000;
const TYPING_MS = 150;
const FOCUSABLE = "a, button, summary, [tabindex]";

const regions = (page) => [...page.querySelectorAll("[data-live]")];

// Each region as the server last sent it, so that one that has not changed is left alone.
const served = new Map(regions(document).map((region) => [region.id, region.innerHTML]));
let latestRequest = 0;

function holdsSelection(region) {
  const selection = getSelection();
  return !selection.isCollapsed && region.contains(selection.anchorNode);
}

// Replaces a region's content, and keeps what was open, scrolled or focused in it.
function replace(region, fresh) {
  const all = (selector) => [...region.querySelectorAll(selector)];
  const identify = (element) => element.getAttribute("href") || element.closest("[id]").id + element.tagName;
  const open = new Map(all("details").map((details) => [details.id, details.open]));
  const scrolled = all(".scroll").map((box) => [box.scrollLeft, box.scrollTop]);
  const focused = region.contains(document.activeElement) && identify(document.activeElement);

  served.set(region.id, fresh.innerHTML);
  region.replaceChildren(...fresh.childNodes);

  for (const details of all("details").filter(({ id }) => open.has(id))) {
    details.open = open.get(details.id);
  }
  all(".scroll").forEach((box, index) => box.scrollTo(...(scrolled[index] || [0, 0])));
  const successor = all(FOCUSABLE).find((element) => identify(element) === focused);
  if (successor) successor.focus({ preventScroll: true });
}

async function refresh() {
  const request = ++latestRequest;
  let page = null;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
    // Signed out, or the host is gone: the server has a page that says so.
    if (response.status === 401 || response.status === 404) return location.reload();
    if (response.ok) page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch (error) {
    console.debug(error);
  }
  if (request !== latestRequest) return;
  document.getElementById("stale").hidden = page !== null;
  for (const fresh of page ? regions(page) : []) {
    const region = document.getElementById(fresh.id);
    if (region && served.get(fresh.id) !== fresh.innerHTML && !holdsSelection(region)) {
      replace(region, fresh);
    }
  }
}

async function keepCurrent() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (!document.hidden) await refresh();
  }
}

function searchWhileTyping(form) {
  let timer;
  form.querySelector("button").hidden = true;
  form.addEventListener("input", () => {
    const given = [...new FormData(form)].filter(([, value]) => value !== "");
    clearTimeout(timer);
    timer = setTimeout(() => {
      history.replaceState(null, "", given.length > 0 ? `/?${new URLSearchParams(given)}` : "/");
      refresh();
    }, TYPING_MS);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.target.matches("input, select")) {
      event.preventDefault();
      form.elements.q.focus();
    }
  });
}

function sendOnce(form) {
  form.addEventListener("submit", (event) => {
    if (form.ariaBusy) event.preventDefault();
    form.ariaBusy = "true";
    // The person may have stopped the request.
    setTimeout(() => (form.ariaBusy = null), 5000);
  });
  addEventListener("pageshow", () => (form.ariaBusy = null));
}

function offerBond(field) {
  const form = field.closest("form");
  const update = () => {
    const macs = new FormData(form).getAll("nic").join(" ").split(/[\s,]+/).filter(Boolean);
    field.hidden = macs.length < 2;
  };
  form.addEventListener("input", update);
  addEventListener("pageshow", update);
  update();
}

if (served.size > 0) keepCurrent();
document.querySelectorAll("form[role=search]").forEach(searchWhileTyping);
document.querySelectorAll(".bond").forEach(offerBond);
document.querySelectorAll("form[method=post]").forEach(sendOnce);
