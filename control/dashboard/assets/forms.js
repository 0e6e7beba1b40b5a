// Dialogs, fields that depend on others, and secrets that come in links.

/**
 * @param {string} id
 * @param {Record<string, string>} values What to fill its fields with.
 */
export function openDialog(id, values = {}) {
  const dialog = document.getElementById(id);
  if (!(dialog instanceof HTMLDialogElement)) return;
  for (const [name, value] of Object.entries(values)) {
    const field = dialog.querySelector("form")?.elements.namedItem(name);
    if (field instanceof HTMLSelectElement) field.value = value;
  }
  showWhatApplies(dialog);
  // The server marks one that was refused as open, which is not yet modal.
  dialog.removeAttribute("open");
  dialog.showModal();
}

/** @param {ParentNode} within */
function showWhatApplies(within) {
  for (const field of within.querySelectorAll("[data-when]")) {
    const [name = "", ...values] = field.getAttribute("data-when")?.split(" ") ?? [];
    const choice = field.closest("form")?.elements.namedItem(name);
    if (choice instanceof HTMLSelectElement) field.toggleAttribute("hidden", !values.includes(choice.value));
  }
}

/** A secret stands after the `#`, where no server's log has it. */
function takeSecret() {
  const field = document.querySelector("input[data-fragment]");
  if (!(field instanceof HTMLInputElement)) return;
  const secret = location.hash.slice(1);
  field.value ||= secret;
  history.replaceState(null, "", location.pathname + location.search);
  field.closest(".field")?.toggleAttribute("hidden", field.value !== "" && !document.querySelector("form .notice"));
  if (secret && field.closest("[data-submits]")) field.form?.requestSubmit();
}

export function enhanceForms() {
  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof Element)) return;
    const id = target.closest("[data-opens]")?.getAttribute("data-opens");
    if (id) openDialog(id);
    if (target.matches("[data-closes]")) target.closest("dialog")?.close();
  });
  document.addEventListener("change", () => showWhatApplies(document));
  document.addEventListener("submit", (event) => {
    if (!(event.target instanceof HTMLFormElement)) return;
    if (event.target.ariaBusy) event.preventDefault();
    event.target.ariaBusy = "true";
  });
  addEventListener("pageshow", ({ persisted }) => {
    if (persisted) for (const form of document.forms) form.ariaBusy = null;
  });
  addEventListener("hashchange", takeSecret);

  showWhatApplies(document);
  takeSecret();
  // After this, reloading the answer to a form does not send the form again.
  history.replaceState(null, "", location.href);
  const refused = document.querySelector("[data-refused]");
  const dialog = refused?.closest("dialog");
  if (dialog) openDialog(dialog.id);
  refused?.scrollIntoView({ block: "nearest" });
  const first = refused?.querySelector("[aria-invalid]") ?? document.querySelector(".door .field:not([hidden]) input");
  if (first instanceof HTMLElement) first.focus();
}
