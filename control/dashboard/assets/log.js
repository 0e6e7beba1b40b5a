// A log of any length. Only the rows that can be seen are in the document, and each is set as text.

/** @typedef {{ at: number, source: string, isProblem: boolean, text: string }} Line */

const ROW_PX = 20;
/** Past either, the oldest tenth is dropped. */
const MOST_LINES = 250_000;
const MOST_CHARS = 64_000_000;
const MOST_SHOWN_CHARS = 4000;
const MOST_MARKS = 50;
/** Rows beyond each edge, so that scrolling shows no gap. */
const SPARE = 20;
// eslint-disable-next-line no-control-regex -- they are what it removes: terminals' escapes, and other controls.
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)?)|[\x00-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** @param {string} name */
function part(name) {
  return /** @type {HTMLElement} */ (document.getElementById(`log-${name}`));
}

export class Log {
  /** @type {Line[]} */
  #all = [];
  /** @type {Line[]} Those that the search finds. */
  #found = this.#all;
  /** @type {RegExp | undefined} */
  #wanted;
  #chars = 0;
  #isDue = false;
  #isUnordered = false;
  #isFollowing = true;
  #top = 0;
  /** @type {Map<Line, HTMLElement>} */
  #rows = new Map();
  #screen = part("screen");
  #waiting = [...part("rows").childNodes];

  constructor() {
    const search = /** @type {HTMLInputElement} */ (part("search"));
    search.addEventListener("input", () => {
      const literal = search.value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
      this.#wanted = literal ? new RegExp(`(${literal})`, "i") : undefined;
      this.#rows.clear();
      this.#find();
      this.#follow(true);
    });
    this.#screen.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = this.#screen;
      const isAtEnd = scrollHeight - scrollTop - clientHeight < ROW_PX;
      if (Math.abs(scrollTop - this.#top) >= 1) this.#follow(isAtEnd);
      this.#top = scrollTop;
    });
    part("follow").addEventListener("click", () => this.#follow(!this.#isFollowing));
    part("save").addEventListener("click", () => this.#save());
    new ResizeObserver(() => this.#redraw()).observe(this.#screen);
  }

  clear() {
    [this.#all, this.#chars] = [[], 0];
    this.#find();
    this.#redraw();
  }

  /** @param {[string, string, boolean, string][]} entries */
  add(entries) {
    for (const [time, source, isProblem, output] of entries) {
      const at = Date.parse(time) || 0;
      for (const raw of output.split("\n")) {
        // A progress bar writes over itself, and only its last state was to be seen.
        const text = raw.slice(raw.trimEnd().lastIndexOf("\r") + 1).replace(ESCAPES, "");
        const line = { at, source, isProblem, text };
        this.#isUnordered ||= at < (this.#all.at(-1)?.at ?? 0);
        this.#all.push(line);
        this.#chars += text.length;
        if (this.#wanted?.test(text)) this.#found.push(line);
      }
    }
    if (this.#all.length > MOST_LINES || this.#chars > MOST_CHARS) {
      this.#order();
      for (const { text } of this.#all.splice(0, Math.ceil(this.#all.length / 10))) this.#chars -= text.length;
      this.#find();
    }
    this.#redraw();
  }

  #find() {
    const wanted = this.#wanted;
    this.#found = wanted ? this.#all.filter((line) => wanted.test(line.text)) : this.#all;
  }

  /** Each replica's lines come in order, but not all replicas' together. */
  #order() {
    if (!this.#isUnordered) return;
    this.#all.sort((one, other) => one.at - other.at);
    this.#isUnordered = false;
    this.#find();
  }

  /** @param {boolean} isFollowing */
  #follow(isFollowing) {
    this.#isFollowing = isFollowing;
    part("follow").ariaPressed = String(isFollowing);
    this.#redraw();
  }

  #redraw() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      this.#order();
      this.#draw();
    });
  }

  #draw() {
    const [screen, list, count] = [this.#screen, part("rows"), this.#found.length];
    const all = `${this.#all.length.toLocaleString("en")} ${this.#all.length === 1 ? "line" : "lines"}`;
    part("count").textContent = this.#wanted ? `${count.toLocaleString("en")} of ${all}` : all;
    part("space").style.height = `${(count + 1) * ROW_PX}px`;
    const end = Math.max(0, (count + 1) * ROW_PX - screen.clientHeight);
    const top = this.#isFollowing ? end : Math.min(screen.scrollTop, end);
    const first = Math.max(0, Math.floor(top / ROW_PX) - SPARE);
    const shown = this.#found.slice(first, first + Math.ceil(screen.clientHeight / ROW_PX) + 2 * SPARE);
    this.#rows = new Map(shown.map((line) => [line, this.#rows.get(line) ?? this.#row(line)]));
    // Rows that stay are left where they are, so that a selection in them lasts.
    const wanted = new Set(this.#all.length ? this.#rows.values() : this.#waiting);
    for (const row of [...list.childNodes]) if (!wanted.has(row)) row.remove();
    [...wanted].forEach((row, index) => {
      if (list.childNodes[index] !== row) list.insertBefore(row, list.childNodes[index] ?? null);
    });
    list.style.paddingTop = `${(first + 0.5) * ROW_PX}px`;
    if (this.#isFollowing) screen.scrollTop = end;
    this.#top = screen.scrollTop;
  }

  /** @param {Line} line */
  #row({ at, source, isProblem, text }) {
    const [row, origin] = [document.createElement("div"), document.createElement("span")];
    row.className = isProblem ? "entry problem" : "entry";
    origin.textContent = `${CLOCK.format(at)}  ${source && `${source}  `}`;
    origin.title = new Date(at).toISOString();
    row.append(origin);
    const shown = text.length > MOST_SHOWN_CHARS ? `${text.slice(0, MOST_SHOWN_CHARS)}…` : text;
    const pieces = this.#wanted ? shown.split(this.#wanted) : [shown];
    pieces.splice(2 * MOST_MARKS, Infinity, pieces.slice(2 * MOST_MARKS).join(""));
    for (const [index, piece] of pieces.entries()) {
      const isMatch = index % 2 === 1 && piece !== "";
      row.append(isMatch ? Object.assign(document.createElement("mark"), { textContent: piece }) : piece);
    }
    return row;
  }

  #save() {
    const lines = this.#found.map(({ at, source, text }) => `${new Date(at).toISOString()} ${source} ${text}\n`);
    const href = URL.createObjectURL(new Blob(lines, { type: "text/plain" }));
    Object.assign(document.createElement("a"), { href, download: "log.txt" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
