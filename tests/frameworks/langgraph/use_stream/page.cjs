// A chat page on `useStream`. It reads actions from standard input, and prints what each render shows.
// Its argument is the hook's options. All of these are JSON.
const { createInterface } = require("node:readline");
const { JSDOM } = require("jsdom");

const { window } = new JSDOM("<main></main>", { url: "http://127.0.0.1" });
Object.assign(globalThis, { window, document: window.document });
globalThis.navigator ??= window.navigator;

const { createElement } = require("react");
const { createRoot } = require("react-dom/client");
const { useStream } = require("@langchain/langgraph-sdk/react");

const options = JSON.parse(process.argv[2]);
const root = createRoot(window.document.querySelector("main"));
let stream;
let threadId;
let loads = 0;

function Chat(props) {
  const onThreadId = (id) => {
    threadId = id;
  };
  stream = useStream({ ...options, ...props, onThreadId });
  const shown = {
    messages: stream.messages.map((message) => message.content),
    branches: stream.messages.map((message) => stream.getMessagesMetadata(message)?.branchOptions?.length ?? 0),
    loading: stream.isLoading || stream.isThreadLoading,
    question: stream.interrupt?.value ?? null,
    error: stream.error?.message ?? null,
    threadId,
    loads,
  };
  console.log(JSON.stringify(shown));
  return null;
}

const said = (content) => ({ messages: [{ type: "human", content }] });

const actions = {
  say: (text) => stream.submit(said(text)),
  answer: (resume) => stream.submit(null, { command: { resume } }),
  edit: (index, text) => {
    const { firstSeenState } = stream.getMessagesMetadata(stream.messages[index]);
    return stream.submit(said(text), { checkpoint: firstSeenState.parent_checkpoint });
  },
  reload: () => root.render(createElement(Chat, { key: ++loads, threadId })),
};

root.render(createElement(Chat));
createInterface({ input: process.stdin })
  .on("line", (line) => {
    const [name, ...given] = JSON.parse(line);
    actions[name](...given);
  })
  .on("close", () => process.exit());
