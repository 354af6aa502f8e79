import type { Call } from "./offhook.js";

/** `<offhook-button>`. Its attributes are `url`, `token-url`, `label` and `floating`. */
export class CallButton extends HTMLElement {
  /** The call in progress. */
  readonly call: Call | null;
}

declare global {
  interface HTMLElementTagNameMap {
    "offhook-button": CallButton;
  }
  interface GlobalEventHandlersEventMap {
    /** A button is about to connect this call. */
    "offhook-call": CustomEvent<Call>;
  }
}

// @ts-ignore: a project may lack React's types, which is also why none is named here.
declare module "react" {
  namespace JSX {
    interface IntrinsicElements {
      "offhook-button": (this extends { span: infer Common } ? Common : unknown) & {
        url?: string;
        "token-url"?: string;
        label?: string;
        floating?: boolean;
      };
    }
  }
}
