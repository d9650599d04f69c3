// Talking to the daemon. Addresses are relative, so the page works under any prefix of a proxy.
// The build joins this file, lane.js and page.js into one module.

let apiKey = ""; // kept only in memory

async function call(path, body, signal) {
  const reply = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: {"Content-Type": "application/json", ...(apiKey && {Authorization: `Bearer ${apiKey}`})},
    body: body && JSON.stringify(body),
    signal,
  });
  if (reply.ok) return reply;
  const answer = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(errorText(answer) ?? `HTTP ${reply.status}`), {status: reply.status});
}

const errorText = (answer) => answer.error?.message ?? answer.error;

// Yields the JSON of each server-sent event.
async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (pending + piece.value).split("\n");
    pending = lines.pop();
    for (const line of lines) {
      const data = line.startsWith("data:") && line.slice(5).trim();
      if (data && data !== "[DONE]") yield JSON.parse(data);
    }
  }
}

// The body goes in a quoted here-document, where the shell expands nothing. The key stays out.
function curlCommand({path, body}) {
  const url = new URL(path, location.href).href.replaceAll("'", "%27");
  const key = apiKey ? ' -H "Authorization: Bearer $CATD_API_KEY"' : "";
  return `curl -N '${url}'${key} -H 'Content-Type: application/json' -d @- <<'JSON'\n` +
    `${JSON.stringify(body, null, 2)}\nJSON\n`;
}
