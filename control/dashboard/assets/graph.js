// Dragging from a resource's handle to another fills in the form that connects them.

import { openDialog } from "./forms.js";

document.addEventListener("pointerdown", (down) => {
  const handle = down.target;
  if (!(handle instanceof SVGCircleElement)) return;
  const [source, graph] = [handle.dataset.source, handle.ownerSVGElement];
  if (!source || !graph) return;
  down.preventDefault();

  /** @param {PointerEvent} event */
  const place = ({ clientX, clientY }) => {
    const { left, top } = graph.getBoundingClientRect();
    return `${clientX - left} ${clientY - top}`;
  };
  const [start, drag] = [place(down), new AbortController()];
  const draft = graph.appendChild(document.createElementNS("http://www.w3.org/2000/svg", "path"));
  draft.classList.add("draft");
  const end = () => {
    drag.abort();
    draft.remove();
  };

  addEventListener("pointermove", (move) => draft.setAttribute("d", `M${start}L${place(move)}`), drag);
  addEventListener("pointercancel", end, drag);
  addEventListener(
    "pointerup",
    ({ clientX, clientY }) => {
      end();
      const node = document.elementFromPoint(clientX, clientY)?.closest(".node");
      if (!(node instanceof SVGElement)) return;
      const { database, target } = node.dataset;
      if (database) openDialog("link-dialog", { target_uuid: source, database });
      else if (node.contains(handle)) openDialog("connect-dialog", { source });
      else if (target) openDialog("connect-dialog", { source, target_uuid: target });
    },
    drag,
  );
});
