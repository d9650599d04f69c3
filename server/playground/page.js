// The prompt, and the one or two lanes that it is sent through.

const $ = (id) => document.getElementById(id);
const form = $("request");
let info; // from /info
let history = []; // the chat's earlier turns
let running; // the AbortController of the run under way

const isChat = () => form.elements.mode.value === "chat";

const page = {
  request(budget) {
    if (!$("prompt").value) return null;
    const system = $("system").value ? [{role: "system", content: $("system").value}] : [];
    const messages = [...system, ...history, {role: "user", content: $("prompt").value}];
    return {
      path: isChat() ? "v1/chat/completions" : "v1/completions",
      body: {
        ...(isChat() ? {messages} : {prompt: $("prompt").value}),
        max_tokens: $("limit").valueAsNumber || undefined,
        temperature: $("temperature").valueAsNumber || 0,
        latency_budget_ms: budget ?? undefined,
        stream: true,
        stream_options: {include_usage: true},
      },
    };
  },

  follow({body}, reply) {
    form.elements.mode.value = body.messages ? "chat" : "text";
    if (!body.messages) return setPrompt(body.prompt + reply, history);
    const turns = body.messages.filter((message) => message.role !== "system");
    setPrompt("", [...turns, {role: "assistant", content: reply}]);
  },
};

const lanes = [new Lane(page), new Lane(page)];
const shownLanes = () => lanes.filter((lane) => !lane.root.hidden);

// A made-up log with one fact buried in it, as long as the model's context allows.
function example() {
  const skies = ["Clear", "Overcast", "Thick fog", "Light rain", "Squalls", "Hazy", "Sleet"];
  const winds = ["north", "south-west", "east", "north-west", "south"];
  const jobs = ["Polished the lens.", "Mended the nets.", "Painted the rail.", "Counted the puffins.",
                "Oiled the winch.", "The supply boat came.", "Baked bread.", "Swept the stairs."];
  const tokensPerDay = info.vocab_size > 30000 ? 30 : 85;
  const days = Math.min(150, Math.floor((info.max_total_tokens - 200) / tokensPerDay));
  if (days < 10) return "Once upon a time, in a lighthouse by the sea,";
  const entries = Array.from({length: days}, (_, day) => `Day ${day + 1}. ${skies[day * day % 11 % 7]}, ` +
    `wind from the ${winds[day * 3 % 5]} at ${4 + day * 7 % 23} knots. ${jobs[day * 5 % 8]}`);
  entries[3] += " Hid the boathouse key under the blue lantern.";
  return `The lighthouse keeper's log.\n\n${entries.join("\n")}\n\nWhere did the keeper hide the boathouse key?`;
}

async function refresh() {
  const comparing = $("compare").checked;
  document.querySelector("main").classList.toggle("comparing", comparing);
  lanes[1].root.hidden = !comparing;
  lanes.forEach((lane, i) => {
    const title = comparing ? `Budget ${"AB"[i]}` : "Latency budget";
    lane.part("h2").textContent = title;
    lane.root.setAttribute("aria-label", title);
  });
  $("system-field").hidden = $("history").hidden = !isChat();
  const [estimate] = await Promise.all(shownLanes().map((lane) => lane.estimate()));
  $("prompt-tokens").textContent = estimate ? tokens(estimate.prompt_tokens) : "";
  if (estimate) lanes.forEach((lane) => lane.fitSlider(estimate));
  return estimate;
}

function setPrompt(text, turns) {
  history = turns;
  $("history").replaceChildren(...turns.map(({role, content}) =>
    Object.assign(document.createElement("li"), {className: role, textContent: content})));
  $("prompt").value = text;
  $("prompt").focus({preventScroll: true});
  $("prompt").scrollTop = $("prompt").scrollHeight;
  return refresh();
}

// Starts one lane at a budget that buys the best quality, and the other at a tight one.
async function loadExample() {
  const estimate = await setPrompt(example(), []);
  if (!estimate) return;
  const times = estimate.estimates.map((forecast) => forecast.predicted_ms);
  [1.25 * Math.max(...times), 1.15 * Math.min(...times)].forEach((ms, i) => {
    if (!lanes[i].moved) lanes[i].setBudget(Math.max(ms, 50));
  });
  await refresh();
}

// The lanes take turns, or each would slow the other. The tighter goes first: second, it would find
// the prompt cached at the finer chunk size, and take that.
async function send() {
  const order = shownLanes().sort((a, b) => (a.budget ?? Infinity) - (b.budget ?? Infinity));
  const runs = order.map((lane) => [lane, page.request(lane.budget)]);
  const {signal} = running = new AbortController();
  $("send").textContent = "Stop";
  $("send").formNoValidate = true;
  runs.forEach(([lane]) => lane.reset("Waiting its turn"));
  lanes[0].part(".output").scrollIntoView({block: "nearest"});
  await Promise.all(order.map((lane) => lane.estimate())); // an earlier run may have cached the prompt
  const scale = Math.max(...order.map((lane) => lane.budget ?? lane.predicted ?? 0));
  for (const [lane, request] of runs) await lane.run(request, scale, signal);
  running = null;
  $("send").textContent = "Send";
  $("send").formNoValidate = false;
}

async function connect() {
  try {
    info = await (await call("info")).json();
  } catch (error) {
    const locked = error.status === 401;
    $("model").textContent = locked ? "" : `Cannot reach the daemon: ${error.message}`;
    $("login").hidden = !locked;
    $("login-error").textContent = apiKey && "That key was refused.";
    return $("key").focus();
  }
  $("model").textContent = [info.model_id.replace(/^\/.*\/(?=.)/, ""), `${info.weights} weights`, info.kernels,
                            `${info.threads} thread${info.threads === 1 ? "" : "s"}`].join(" · ");
  form.elements.mode.value = info.chat ? "chat" : "text";
  form.elements.mode[0].disabled = !info.chat;
  $("login").hidden = true;
  document.querySelector("main").hidden = false;
  await loadExample();
}

$("lanes").append(...lanes.map((lane) => lane.root));
$("sample").addEventListener("click", loadExample);
$("clear").addEventListener("click", () => {
  lanes.forEach((lane) => lane.reset());
  setPrompt("", []);
});
form.addEventListener("input", refresh);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (running) running.abort();
  else send();
});
$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  apiKey = $("key").value.trim();
  connect();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && info && !running) {
    event.preventDefault();
    form.requestSubmit();
  }
});
connect();
