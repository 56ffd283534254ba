// A menu of the graphs' names.

import { getAll } from "../lib/api.js";
import { component } from "../lib/dom.js";
import { watch } from "../lib/live.js";
import { select } from "./parts.js";

export const GraphChoice = component(
  (self, /** @type {{chosen: string, none: string, choose: (name: string) => void}} */ _) => {
    const graphs = watch(self, (signal) => getAll("graphs", signal));
    return ({ chosen, none, choose }) => {
      const names = new Set([...(graphs.data ?? []).map((graph) => graph.name), ...(chosen ? [chosen] : [])]);
      return select("Graph", [["", none], ...[...names].map((name) => [name, name])], chosen, choose);
    };
  },
);
