// One budget: its slider, its forecast and its run. Whatever the daemon sends is set as text.

const clone = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);
const rounded = (ms) => Math.max(1, Math.round(Number(ms.toPrecision(3))));
const duration = (ms) => ms < 999.5 ? `${Math.round(ms)} ms` : `${(ms / 1000).toPrecision(ms < 1e6 ? 3 : 6)} s`;
const bytes = (n) => n < 1e6 ? `${Math.ceil(n / 1e3)} kB` : `${(n / 1e6).toFixed(n < 1e7 ? 1 : 0)} MB`;
const tokens = (n) => `${n.toLocaleString("en")} token${n === 1 ? "" : "s"}`;

// Lays spans of time end to end on a track that is `scale` long, and marks the budget if any.
function drawTrack(track, spans, budget, scale) {
  const share = (ms) => `${Math.min(100, 100 * ms / scale)}%`;
  track.querySelectorAll("i").forEach((bar, i) => bar.style.width = share(spans[i]));
  track.querySelector("b").hidden = !budget || budget > scale;
  track.querySelector("b").style.left = share(budget);
}

function verdictText(estimate) {
  if (estimate.min_budget_ms) return `Too short: one token needs ${duration(estimate.min_budget_ms)}.`;
  const chosen = estimate.estimates.find((forecast) => forecast.chunk_size === estimate.chunk_size);
  if (!chosen) return "The server is too busy to meet this budget now.";
  const exact = chosen.chunk_size === 1 ? ", the exact model" : "";
  const late = chosen.predicted_ms > (estimate.latency_budget_ms ?? Infinity);
  return `Buys chunk size ${chosen.chunk_size}${exact}: ` +
    (late ? "the deadline may cut the reply." : `about ${duration(chosen.predicted_ms)}.`) +
    (chosen.cached_tokens > estimate.prompt_tokens / 2 ? " The prompt is cached." : "");
}

class Lane {
  #estimating; // the AbortController of the estimate under way
  #shortest = 10; // the ends of the slider, in milliseconds
  #longest = 60000;
  moved = false; // whether the user has chosen this budget

  // `page` gives request(budget) and follow(request, reply).
  constructor(page) {
    this.page = page;
    this.root = clone("lane");
    this.part = (selector) => this.root.querySelector(selector);
    const slider = this.part(".slider");
    slider.addEventListener("input", () => {
      const position = slider.value / (slider.max - 1); // the last step is no budget at all
      this.part(".budget").value =
        position > 1 ? "" : rounded(this.#shortest * (this.#longest / this.#shortest) ** position);
      this.#onMove();
    });
    this.part(".budget").addEventListener("input", () => this.#onMove());
    this.part(".copy").addEventListener("click", () => this.#copy());
    this.part(".follow").addEventListener("click", () => page.follow(this.sent, this.reply));
    this.setBudget(null);
    this.reset();
  }

  get budget() {
    return this.part(".budget").valueAsNumber || null;
  }

  setBudget(ms) {
    this.part(".budget").value = ms ? rounded(ms) : "";
    this.#placeSlider();
  }

  // Spreads the slider over the budgets that make a difference to this prompt.
  fitSlider({estimates}) {
    this.#shortest = Math.max(1, Math.min(...estimates.map((each) => each.first_token_ms)) / 2);
    this.#longest = Math.max(50, 2 * Math.max(...estimates.map((each) => each.predicted_ms)));
    this.#placeSlider();
  }

  #placeSlider() {
    const slider = this.part(".slider"), last = slider.max - 1;
    const position = Math.log(this.budget / this.#shortest) / Math.log(this.#longest / this.#shortest);
    if (document.activeElement !== slider) // rounding would undo a small step by arrow key
      slider.value = this.budget > 0 ? Math.min(last, Math.round(last * position)) : slider.max;
    slider.setAttribute("aria-valuetext", this.budget ? duration(this.budget) : "No budget");
  }

  #onMove() {
    this.moved = true;
    this.#placeSlider();
    this.estimate();
  }

  // Waits for a pause in typing or dragging. Resolves to the estimate, unless a later one began.
  async estimate() {
    this.#estimating?.abort();
    const {signal} = this.#estimating = new AbortController();
    await new Promise((resolve) => setTimeout(resolve, 40));
    const request = this.page.request(this.budget);
    try {
      signal.throwIfAborted();
      const estimate = request && await (await call("estimate", request.body, signal)).json();
      this.#showEstimate(estimate, estimate ? verdictText(estimate) : "Write a prompt to see what this buys.");
      this.part(".verdict").classList.toggle("problem", Boolean(estimate && !estimate.chunk_size));
      return estimate;
    } catch (error) {
      if (signal.aborted) return;
      this.#showEstimate(null, error.message);
      this.part(".verdict").classList.add("problem");
    }
  }

  #showEstimate(estimate, verdict) {
    const forecasts = estimate?.estimates ?? [], budget = estimate?.latency_budget_ms;
    const slowest = Math.max(...forecasts.map((forecast) => forecast.predicted_ms));
    this.part(".verdict").textContent = verdict;
    this.part("table").hidden = !estimate;
    this.part("table").classList.toggle("measured", forecasts.some((forecast) => forecast.quality));
    this.part("tbody").replaceChildren(...forecasts.map((forecast) => {
      const row = clone("forecast"), [size, , time, cache, recall] = row.cells;
      const first = forecast.first_token_ms, total = forecast.predicted_ms;
      row.classList.toggle("chosen", forecast.chunk_size === estimate.chunk_size);
      size.textContent = forecast.chunk_size;
      time.textContent = duration(total);
      cache.textContent = bytes(forecast.cache_bytes);
      recall.textContent = forecast.quality?.recall == null ? "" : `${Math.round(100 * forecast.quality.recall)}%`;
      drawTrack(row, [first, total - first], budget, 1.3 * slowest);
      return row;
    }));
    this.predicted = forecasts.find((forecast) => forecast.chunk_size === estimate.chunk_size)?.predicted_ms;
  }

  reset(outcome = "") {
    this.part(".output").textContent = this.part(".summary").textContent = "";
    this.part(".follow").hidden = this.part(".curl").hidden = true;
    this.#setOutcome(outcome);
    drawTrack(this.part(".timeline"), [0, 0, 0], null, 1);
    this.root.querySelectorAll("dd").forEach((figure) => figure.textContent = "–");
  }

  #setOutcome(text, kind = "") {
    this.part(".outcome").textContent = text;
    this.part(".outcome").className = `outcome ${kind}`;
  }

  // Takes times in the shape of a reply's `budget` object.
  #showTimes({queue_ms, first_token_ms, elapsed_ms, latency_budget_ms}, scale) {
    const queue = queue_ms ?? 0, first = first_token_ms || elapsed_ms;
    const spans = [queue, Math.max(0, first - queue), elapsed_ms - first];
    drawTrack(this.part(".timeline"), spans, latency_budget_ms, 1.04 * Math.max(scale, elapsed_ms));
    this.root.querySelectorAll("dd").forEach((figure, i) => {
      const ms = spans[i] ?? latency_budget_ms;
      figure.textContent = ms == null ? "None" : duration(ms);
    });
  }

  // Appends the text as it comes, and resolves to the last event that has figures.
  async #stream(request, signal, onToken) {
    const output = this.part(".output"), text = output.appendChild(new Text());
    let last;
    for await (const event of events(await call(request.path, request.body, signal))) {
      if (event.error) throw new Error(errorText(event));
      const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 8;
      text.appendData(event.choices?.[0]?.text ?? event.choices?.[0]?.delta?.content ?? "");
      if (atEnd) output.scrollTop = output.scrollHeight;
      if (event.budget) last = event;
      onToken();
    }
    if (!last) throw new Error("The connection closed before the reply ended.");
    this.reply = text.data;
    return last;
  }

  // `scale` is the least that the bar of time spans, so that two lanes can be compared by eye.
  async run(request, scale, signal) {
    this.reset("Running…");
    this.sent = request;
    // The page's own clock moves the bar until the daemon's figures arrive. It draws seldom, because
    // the browser often shares its cores with the daemon.
    const started = performance.now(), live = {latency_budget_ms: request.body.latency_budget_ms};
    const animation = setInterval(
      () => this.#showTimes({...live, elapsed_ms: performance.now() - started}, scale), 125);
    try {
      const last = await this.#stream(request, signal, () => live.first_token_ms ??= performance.now() - started);
      this.#showTimes(last.budget, scale);
      this.#showResult(last);
    } catch (error) {
      this.#setOutcome(signal.aborted ? "Stopped" : error.status ? "Refused" : "Failed", "late");
      this.part(".summary").textContent = signal.aborted ? "" : error.message;
    } finally {
      clearInterval(animation);
    }
  }

  #showResult({budget, usage}) {
    const complete = budget.outcome === "complete";
    this.#setOutcome(`${complete ? "Complete in" : "Cut at"} ${duration(budget.elapsed_ms)}`,
                     complete ? "complete" : "late");
    this.part(".summary").textContent = [
      `Chunk size ${budget.chunk_size}`,
      tokens(usage.completion_tokens),
      `predicted ${duration(budget.predicted_ms)}`,
      ...(budget.cached_tokens ? [`${budget.cached_tokens.toLocaleString("en")} cached`] : []),
    ].join(" · ");
    this.part(".follow").hidden = false;
  }

  async #copy() {
    const request = this.page.request(this.budget), box = this.part(".curl"), button = this.part(".copy");
    if (!request) return document.getElementById("request").reportValidity();
    box.value = curlCommand(request);
    try {
      await navigator.clipboard.writeText(box.value);
      button.textContent = "Copied";
      setTimeout(() => button.textContent = "Copy as curl", 1500);
    } catch { // a page served without TLS has no clipboard
      box.hidden = false;
      box.select();
    }
  }
}
