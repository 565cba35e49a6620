//! Headless Chromium, driven over its debugging pipes so that it opens no port.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::Log;
use crate::{sandbox, wait_until};

/// Most of these keep it off the network: no name resolves.
const FLAGS: &[&str] = &[
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-gpu",
    "--headless",
];

/// A browser with one tab. Every node is named by a CSS selector.
pub struct Browser {
    child: Child,
    commands: ChildStdin,
    messages: BufReader<ChildStdout>,
    session: Option<Value>,
    last_id: u64,
    events: Vec<Value>,
    _log: Log,
    _directory: TempDir,
}

impl Browser {
    /// Starts it on an empty profile.
    pub fn start() -> Self {
        let directory = sandbox::directory();
        let log = Log::new("Chromium", directory.path());
        let mut command = Command::new("sh");
        // It wants the pipes as descriptors 3 and 4.
        command.args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"]).args(FLAGS);
        command.arg("--remote-debugging-pipe");
        command.arg(format!("--user-data-dir={}", directory.path().join("profile").display()));
        command.envs(
            ["DBUS_SYSTEM_BUS_ADDRESS", "DBUS_SESSION_BUS_ADDRESS"].map(|it| (it, "disabled:")),
        );
        // Its sandbox refuses to run as root.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let errors = File::create(directory.path().join("output.log")).expect("a log file");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors);
        let mut child = sandbox::confine(&mut command).spawn().expect("sh starts");
        let mut browser = Self {
            commands: child.stdin.take().expect("it is piped"),
            messages: BufReader::new(child.stdout.take().expect("it is piped")),
            child,
            session: None,
            last_id: 0,
            events: Vec::new(),
            _log: log,
            _directory: directory,
        };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": tab["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Page", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    /// Sets the window's width in pixels, and the `light` or `dark` scheme.
    pub fn emulate(&mut self, width: u32, scheme: &str) {
        let size =
            json!({ "width": width, "height": 600, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size);
        self.call("Emulation.setScrollbarsHidden", json!({ "hidden": true }));
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        self.call("Emulation.setEmulatedMedia", json!({ "features": features }));
    }

    /// Loads a page, and waits for all that it refers to.
    pub fn open(&mut self, url: &str) {
        self.events.clear();
        self.call("Page.navigate", json!({ "url": url }));
        self.wait_for_loads(1);
    }

    /// Waits until the page has loaded that often since it was opened.
    pub fn wait_for_loads(&mut self, count: usize) {
        wait_until("the page has loaded", || {
            // Any call brings in the events before its reply.
            self.call("Browser.getVersion", json!({}));
            let has_left_blank = |event: &&Value| event["method"] == "Network.responseReceived";
            let events = self.events.iter().skip_while(|event| !has_left_blank(event));
            events.filter(|event| event["method"] == "Page.loadEventFired").count() >= count
        });
    }

    /// The address and status of each reply since the page was opened.
    pub fn replies(&self) -> Vec<(String, u64)> {
        let replies = self.events("Network.responseReceived").map(|event| &event["response"]);
        replies
            .map(|it| (it["url"].as_str().unwrap().into(), it["status"].as_u64().unwrap()))
            .collect()
    }

    /// The warnings and errors on its console since then, breaches of a page's policy among them.
    pub fn complaints(&self) -> Vec<String> {
        let entries = self.events("Log.entryAdded").map(|event| &event["entry"]);
        let is_grave = |entry: &&Value| entry["level"] == "error" || entry["level"] == "warning";
        entries.filter(is_grave).map(|entry| entry["text"].to_string()).collect()
    }

    /// The markup of each node, as the browser has parsed it.
    pub fn markup(&mut self, selector: &str) -> Vec<String> {
        let found = self.ask_each(selector, "DOM.getOuterHTML");
        found.iter().map(|it| it["outerHTML"].as_str().expect("text").to_owned()).collect()
    }

    /// The width and height of each node as it is drawn.
    pub fn sizes(&mut self, selector: &str) -> Vec<(f64, f64)> {
        let found = self.ask_each(selector, "DOM.getBoxModel");
        let length = |it: &Value, name| it["model"][name].as_f64().expect("a length");
        found.iter().map(|it| (length(it, "width"), length(it, "height"))).collect()
    }

    /// A property of the first node's style.
    pub fn style(&mut self, selector: &str, property: &str) -> String {
        self.call("DOM.enable", json!({}));
        self.call("CSS.enable", json!({}));
        let found = self.ask_each(selector, "CSS.getComputedStyleForNode");
        let mut style = found[0]["computedStyle"].as_array().expect("a list").iter();
        style.find(|it| it["name"] == property).expect("a property")["value"]
            .as_str()
            .unwrap()
            .into()
    }

    /// The width and height of all that can be scrolled to.
    pub fn page_size(&mut self) -> (f64, f64) {
        let size = self.call("Page.getLayoutMetrics", json!({}))["cssContentSize"].take();
        (size["width"].as_f64().expect("a width"), size["height"].as_f64().expect("a height"))
    }

    /// Saves all of the page as a PNG file.
    pub fn screenshot(&mut self, path: &Path) {
        let (width, height) = self.page_size();
        let clip = json!({ "x": 0, "y": 0, "width": width, "height": height, "scale": 1 });
        let options = json!({ "clip": clip, "captureBeyondViewport": true });
        let image = self.call("Page.captureScreenshot", options);
        let image = BASE64_STANDARD.decode(image["data"].as_str().expect("an image"));
        std::fs::write(path, image.expect("Base64")).expect("the screenshot is saved");
    }

    fn ask_each(&mut self, selector: &str, method: &str) -> Vec<Value> {
        let root = self.call("DOM.getDocument", json!({}))["root"]["nodeId"].take();
        let found =
            self.call("DOM.querySelectorAll", json!({ "nodeId": root, "selector": selector }));
        let nodes = found["nodeIds"].as_array().expect("a list").iter();
        nodes.map(|node| self.call(method, json!({ "nodeId": node }))).collect()
    }

    fn events(&self, method: &str) -> impl Iterator<Item = &Value> {
        self.events.iter().filter(move |event| event["method"] == method).map(|it| &it["params"])
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({ "id": self.last_id, "method": method, "params": parameters });
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        self.commands.write_all(format!("{command}\0").as_bytes()).expect("Chromium listens");
        loop {
            let mut bytes = Vec::new();
            self.messages.read_until(0, &mut bytes).expect("Chromium answers");
            assert_eq!(bytes.pop(), Some(0), "Chromium has ended");
            let mut message: Value = serde_json::from_slice(&bytes).expect("JSON");
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{method} failed: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
