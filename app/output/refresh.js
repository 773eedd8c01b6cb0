// Unlike a reload, this keeps the reader's place, and goes on after the station has been away.
const notice = document.getElementById("away");
const milliseconds = 1000 * notice.dataset.seconds;

async function refresh() {
  try {
    const response = await fetch(location.pathname, { signal: AbortSignal.timeout(30000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const shown = document.querySelector("main");
    const fresh = page.querySelector("main");
    if (fresh.innerHTML !== shown.innerHTML) shown.replaceWith(fresh);
    notice.hidden = true;
  } catch {
    notice.hidden = false;
  }
  setTimeout(refresh, milliseconds);
}
setTimeout(refresh, milliseconds);
