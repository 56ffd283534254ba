// The replies of the HTTP API, as far as the console reads them. Times are seconds since the epoch.

declare namespace Api {
  /** A user's value, or a JSON schema. */
  // biome-ignore lint/suspicious/noExplicitAny: its shape is only known when it arrives.
  type Json = any;
  type Page<T> = { items: T[]; next: string | null };
  type Query = Record<string, string | number | boolean | string[] | null | undefined>;
  type Caller = { name: string; role: "viewer" | "user" | "admin"; tenant: string | null };
  type Failure = { type: string; message: string; node: string | null; traceback: string };
  type Wait = { kind: string; node: string | null; name: string | null; until: number | null };
  type Run = {
    id: string;
    graph: string;
    thread: string | null;
    status: string;
    created: number;
    updated: number;
    tenant: string | null;
    labels: Record<string, string>;
    parent: string | null;
    error: Failure | null;
    waiting: Wait[];
    progress: { total: number; succeeded: number; failed: number } | null;
  };
  type Event = {
    cursor: string;
    kind: string;
    time: number;
    node: string | null;
    step: number | null;
    attempt: number | null;
    worker: string | null;
    task: string | null;
    stream: string | null;
    data: Json;
  };
  type AgentEvent = Pick<Event, "kind" | "node" | "task" | "stream" | "data"> & { agent: string };
  type Interrupt = {
    id: string;
    run_id: string;
    graph: string;
    node: string;
    info: Json;
    deadline: number | null;
    refusal: string | null;
    answer_schema: Json;
  };
  type Usage = { input_tokens: number; output_tokens: number; calls?: number; cost?: number | null };
  type Step = { step: number; time: number; nodes: string[]; next: string[] };
  type Change = { path: (string | number)[]; kind: string; before: Json; after: Json };
  type Edge = { source: string; target: string; kind: string };
  type Graph = {
    name: string;
    coordinators: number;
    workers: number;
    nodes: { path: string; kind: string }[];
    edges: Edge[];
    input_schema: Json;
    state_schema: Json;
  };
  type Schedule = {
    name: string;
    tenant: string | null;
    graph: string;
    cron: string | null;
    zone: string;
    every: number | null;
    declared: boolean;
    status: string;
    next: number | null;
    queued: number;
    last_tick: number | null;
    last_skipped: number | null;
  };
  type Limit = {
    name: string;
    concurrency: number | null;
    rate: number | null;
    per: number;
    per_tenant: boolean;
    graphs: string[];
    running: number;
    started: number;
  };
  type Fleet = {
    members: { id: string; role: string; graphs: string[]; queues: string[]; slots: number; trouble: string | null }[];
    queues: { name: string; waiting: number; slots: number }[];
    runs: Record<string, number>;
    problems: string[];
    warnings: string[];
    stranded: { graph: string; total: number; reasons: Record<string, string> }[];
  };
}

// What `h` and `component` in lib/dom.js work with.

type Props = Record<string, unknown>;
type Sketch = {
  name: string;
  props: Props;
  children: View[];
  setup?: (self: Self, props: Api.Json) => (props: Api.Json) => View;
};
type View = Sketch | string | number | boolean | null | undefined | View[];
/** A component's hold on its place in the page. `signal` is aborted when the component leaves it. */
type Self = { element: HTMLElement; signal: AbortSignal; redraw: () => void };

interface JSON {
  rawJSON?: (text: string) => object;
  isRawJSON?: (value: unknown) => boolean;
}
