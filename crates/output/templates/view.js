const { address = "", origin = "", name = "" } = document.body.dataset;
const PING_MS = 100;
const HINT_MS = 10000;
const trace = fetch("trace").then((response) => response.arrayBuffer());

/** @param {string} words */
function say(words) {
  document.getElementById("state")?.replaceChildren(words);
}

/**
 * Perfetto's page answers a PING once it is ready for a trace.
 * @param {Window | null | undefined} perfetto
 */
async function handOver(perfetto) {
  if (!perfetto) return say("The browser has blocked the new tab. Allow it, or download the trace.");
  const advice = `Perfetto has not answered from ${origin}. Open it in a new tab, or download the trace for another copy.`;
  const hint = setTimeout(() => say(advice), HINT_MS);
  const pings = setInterval(() => perfetto.postMessage("PING", "*"), PING_MS);
  await new Promise((resolve) => {
    addEventListener("message", (event) => {
      if (event.source === perfetto && event.origin === origin && event.data === "PONG") resolve(undefined);
    });
  });
  clearTimeout(hint);
  clearInterval(pings);
  perfetto.postMessage({ perfetto: { buffer: await trace, title: name, fileName: name } }, origin);
  say(`Perfetto has ${name}.`);
  await fetch("taken", { method: "POST" });
}

trace.catch(() => say("The trace could not be read. Is `warplight view` still running?"));
document.querySelector("button")?.addEventListener("click", () => handOver(open(address)));
handOver(document.querySelector("iframe")?.contentWindow);
export {};
