//! A provider and workers that do only what a test tells them, so that every race has one outcome.

use std::cell::Cell;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::common::{Sandbox, Transcript};

const TIMEOUT: Duration = Duration::from_secs(60);
/// What an answered call costs: 100 tokens in at $0, and 20 out at $50 a million.
pub const CALL_COST_USD: f64 = 0.001;
/// What its 200 tokens could have cost.
pub const RESERVATION_USD: f64 = 0.01;

/// Announces itself, and then waits to be told what to print and how to exit.
const WORKER_SCRIPT: &str = r#"
name=$(printf %s "$ATTESTOR_SLOT" | tr -cd 'a-z0-9')
printf '%s\n' "$$ ${OPENAI_BASE_URL%/answer/v1} $(cat "$ATTESTOR_INPUT")" > "$name.new"; mv "$name.new" "$name.here"
until [ -f "$name.go" ]; do sleep 0.02; done
. "./$name.go"
"#;

#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        match attempt() {
            Some(found) => return found,
            None => assert!(began.elapsed() < TIMEOUT, "gave up waiting for {what}"),
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A folder with a config and a worker script, and the loopback provider that the config names.
pub struct CollectSetup {
    pub sandbox: Sandbox,
    provider: TcpListener,
    /// The requests that have reached the provider.
    pub requests_received: Cell<usize>,
}

/// An `attestor collect` or `attestor run` process, and that command's name. Dropping this kills it.
pub struct RunningCollector(Option<Child>, String);

/// A worker process that only waits. The test makes its requests, and tells it when to exit.
pub struct ScriptedWorker<'a> {
    setup: &'a CollectSetup,
    name: String,
    pid: i32,
    url: String,
    pub input: String,
}

/// A worker's request whose response has not been read.
pub struct PendingResponse(pub BufReader<TcpStream>);

/// What the gateway sent back to a worker.
pub struct GatewayResponse {
    pub status: u16,
    pub head: String,
    pub body: String,
}

/// A request as the provider sees it.
pub struct ProviderRequest {
    stream: TcpStream,
    pub head: String,
    pub body: Value,
    pub bytes: Vec<u8>,
}

pub fn chat_request(text: &str) -> Value {
    json!({ "model": "m", "max_tokens": 200, "messages": [{ "role": "user", "content": format!("{text} SECRET") }] })
}

pub fn chat_completion(text: &str, finish_reason: &str) -> Value {
    let choice = json!({ "message": { "content": text, "reasoning_content": null }, "finish_reason": finish_reason });
    json!({ "id": "c1", "model": "m", "choices": [choice], "usage": { "prompt_tokens": 100, "completion_tokens": 20 } })
}

fn read_head(reader: &mut impl BufRead) -> String {
    reader
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .map(|line| line.to_lowercase() + "\n")
        .collect()
}

impl CollectSetup {
    /// `settings` are the config's lines before its tables. Each of `a`, `b`... is a scenario.
    pub fn new(settings: &str) -> Self {
        let (sandbox, provider) = (Sandbox::empty(), TcpListener::bind("127.0.0.1:0").unwrap());
        provider.set_nonblocking(true).unwrap();
        let address = provider.local_addr().unwrap();
        let tables = format!(
            "[upstream]\nopenai = 'http://{address}/v1'\ndrain_seconds = 30\n[prices.m]\ninput_per_mtok = 0\noutput_per_mtok = 50\n"
        );
        sandbox.write("run.toml", format!("{}\n{tables}", settings.replace("; ", "\n")));
        sandbox.write("worker.sh", WORKER_SCRIPT);
        Self { sandbox, provider, requests_received: Cell::new(0) }
    }

    pub fn command_line(options: &str) -> String {
        format!("collect store --config run.toml {options} -- /bin/sh worker.sh")
    }

    /// Adds lines to the config's last table, which is `[prices.m]` at first.
    pub fn append_config(&self, lines: &str) {
        self.sandbox
            .write("run.toml", self.sandbox.read("run.toml") + &lines.replace("; ", "\n") + "\n");
    }

    pub fn provider_url(&self) -> String {
        format!("http://{}", self.provider.local_addr().unwrap())
    }

    pub fn start_collector(&self, options: &str) -> RunningCollector {
        self.start_command(self.sandbox.command(&Self::command_line(options)))
    }

    pub fn start_command(&self, mut command: std::process::Command) -> RunningCollector {
        command
            .env("PATH", "/usr/bin:/bin")
            .env("TMPDIR", self.sandbox.path(""))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let name = command.get_args().next().unwrap().to_string_lossy().into_owned();
        RunningCollector(Some(command.spawn().unwrap()), name)
    }

    /// Waits for the worker of the slot whose key's letters and digits are `name`.
    #[track_caller]
    pub fn next_worker(&self, name: &str) -> ScriptedWorker<'_> {
        let path = self.sandbox.path(&format!("{name}.here"));
        let here = wait_for(name, || std::fs::read_to_string(&path).ok());
        std::fs::remove_file(path).unwrap();
        let [pid, url, input] = here.trim().splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{here}")
        };
        ScriptedWorker {
            setup: self,
            name: name.into(),
            pid: pid.parse().unwrap(),
            url: url.into(),
            input: input.into(),
        }
    }

    #[track_caller]
    pub fn next_provider_request(&self) -> ProviderRequest {
        wait_for("a request", || self.waiting_provider_request())
    }

    pub fn waiting_provider_request(&self) -> Option<ProviderRequest> {
        let (stream, _) = self.provider.accept().ok()?;
        stream.set_nonblocking(false).unwrap();
        let mut reader = BufReader::new(stream);
        let head = read_head(&mut reader);
        let length =
            head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap_or("0");
        let mut body = vec![0; length.parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        self.requests_received.set(self.requests_received.get() + 1);
        Some(ProviderRequest {
            stream: reader.into_inner(),
            head,
            body: serde_json::from_slice(&body).unwrap_or_default(),
            bytes: body,
        })
    }

    /// After a kill, the workers' input files are removed by what outlives the collector.
    pub fn wait_until_inputs_are_removed(&self) {
        let tidy = || self.sandbox.files().keys().all(|path| !path.starts_with("attestor-input"));
        wait_for("the inputs to be removed", || tidy().then_some(()));
    }

    pub fn no_request_is_waiting(&self) -> bool {
        self.provider.accept().is_err()
    }

    /// In US dollars, as `reconcile` gives them.
    pub fn reported_and_held(&self) -> [f64; 2] {
        let report = self.sandbox.json("reconcile store", 0);
        ["reported_usd", "held_usd"].map(|key| report[key].as_str().unwrap().parse().unwrap())
    }

    /// Each unfinished slot and its disposition.
    pub fn unfinished_slots(&self) -> Vec<String> {
        let report = self.sandbox.json("slots store", 0);
        let line = |slot: &Value| {
            format!(
                "{} {}",
                slot["key"][0].as_str().unwrap(),
                slot["disposition"].as_str().unwrap()
            )
        };
        report["unfinished"].as_array().unwrap().iter().map(line).collect()
    }

    pub fn store_contains(&self, text: &str) -> bool {
        let mut files =
            self.sandbox.files().into_iter().filter(|(path, _)| path.starts_with("store/"));
        files.any(|(_, bytes)| String::from_utf8_lossy(&bytes).contains(text))
    }
}

impl RunningCollector {
    pub fn id(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.0.as_ref().unwrap()), signal).unwrap();
    }

    /// As a terminal sends it. The process must lead a group of its own.
    pub fn send_signal_to_group(&self, signal: Signal) {
        rustix::process::kill_process_group(Pid::from_child(self.0.as_ref().unwrap()), signal)
            .unwrap();
    }

    /// As when `tee` dies, or the terminal is closed.
    pub fn close_output(&mut self) {
        let child = self.0.as_mut().unwrap();
        drop((child.stdout.take(), child.stderr.take()));
    }

    /// Sends Ctrl-C, and waits until the collector has taken it in.
    pub fn press_ctrl_c(&mut self) {
        self.send_signal(Signal::INT);
        self.wait_for_line("stopping");
    }

    /// Reads standard error up to a line that holds `text`.
    #[track_caller]
    pub fn wait_for_line(&mut self, text: &str) {
        let stderr = BufReader::new(self.0.as_mut().unwrap().stderr.as_mut().unwrap());
        let line = stderr.lines().map(Result::unwrap).find(|line| line.contains(text));
        crate::findings::note_printed_codes(&line.expect(text));
    }

    #[track_caller]
    pub fn wait_for_exit(mut self) -> Transcript {
        wait_for("the collector to end", || self.0.as_mut().unwrap().try_wait().unwrap());
        Transcript::of(&self.1, self.0.take().unwrap().wait_with_output().unwrap())
    }
}

impl Drop for RunningCollector {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| drop(child.kill()));
    }
}

impl ScriptedWorker<'_> {
    /// `path` follows the attempt's own URL.
    pub fn post(&self, path: &str, headers: &str, body: &Value) -> PendingResponse {
        let body = body.to_string();
        self.send(path, &format!("{headers}Content-Length: {}", body.len()), &body)
    }

    pub fn send(&self, path: &str, headers: &str, body: impl AsRef<[u8]>) -> PendingResponse {
        self.request("POST", path, headers, body.as_ref())
    }

    pub fn request(&self, method: &str, path: &str, headers: &str, body: &[u8]) -> PendingResponse {
        let (address, token) = self.address_and_secret();
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let head = format!(
            "{method} /{token}{path} HTTP/1.0\r\nAuthorization: Bearer SECRET-OF-MINE\r\n{headers}\r\n\r\n"
        );
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        PendingResponse(BufReader::new(stream))
    }

    pub fn address_and_secret(&self) -> (&str, &str) {
        self.url.trim_start_matches("http://").split_once('/').unwrap()
    }

    pub fn request_answer(&self, body: &Value) -> PendingResponse {
        self.post("/answer/v1/chat/completions", "", body)
    }

    pub fn request_preparation(&self, text: &str) -> PendingResponse {
        self.post("/formation/v1/chat/completions", "", &chat_request(text))
    }

    pub fn finish_preparation(&self, state: &str) -> GatewayResponse {
        self.post(
            "/formation/finish",
            "",
            &json!({ "state_sha256": crate::incident::sha256(state) }),
        )
        .read_response()
    }

    /// Makes one answered call, and exits with a row.
    pub fn answer_and_exit(self) {
        self.request_answer(&chat_request("question"))
            .answered_with(self.setup, &chat_completion("answer", "stop"))
            .assert_status(200);
        self.run_and_exit("echo done");
    }

    /// Has the worker run this shell text, and waits until it has exited.
    pub fn run_and_exit(&self, script: &str) {
        self.tell(script);
        self.wait_until_gone();
    }

    pub fn tell(&self, script: &str) {
        let (sandbox, name) = (&self.setup.sandbox, &self.name);
        sandbox.write("next", format!("rm {name}.go; {script}"));
        std::fs::rename(sandbox.path("next"), sandbox.path(&format!("{name}.go"))).unwrap();
    }

    pub fn wait_until_gone(&self) {
        // Where nothing reaps orphans, a dead worker lingers as a zombie.
        let zombie = || {
            std::fs::read_to_string(format!("/proc/{}/stat", self.pid))
                .is_ok_and(|stat| stat.contains(") Z "))
        };
        let gone = || {
            rustix::process::test_kill_process(Pid::from_raw(self.pid).unwrap()).is_err()
                || zombie()
        };
        wait_for("the worker to end", || gone().then_some(()));
    }
}

impl PendingResponse {
    /// Has the provider give this reply to its next request, and reads what the worker gets.
    pub fn answered_with(self, setup: &CollectSetup, reply: &Value) -> GatewayResponse {
        setup.next_provider_request().reply(200, reply);
        self.read_response()
    }

    pub fn read_response(mut self) -> GatewayResponse {
        let head = read_head(&mut self.0);
        GatewayResponse {
            status: head.split(' ').nth(1).unwrap().parse().unwrap(),
            head,
            body: self.read_to_end(),
        }
    }

    pub fn read_to_end(mut self) -> String {
        let mut body = String::new();
        self.0.read_to_string(&mut body).unwrap();
        body
    }

    pub fn read_until(&mut self, text: &str) {
        assert!(
            self.0.by_ref().lines().any(|line| line.unwrap().contains(text)),
            "the stream ended before {text}"
        );
    }
}

impl GatewayResponse {
    #[track_caller]
    pub fn assert_status(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.body);
        self
    }

    /// The gateway's own refusal, which an SDK must not retry.
    #[track_caller]
    pub fn assert_refusal(self, status: u16, text: &str) {
        assert!(
            self.head.contains("x-should-retry: false") && self.body.contains(text),
            "{}{}",
            self.head,
            self.body
        );
        self.assert_status(status);
    }
}

impl ProviderRequest {
    pub fn reply(mut self, status: u16, body: &Value) {
        let (body, headers) = (
            body.to_string(),
            "Content-Type: application/json\r\nRetry-After: 7\r\nX-Request-Id: req_1\r\nConnection: close",
        );
        self.send(&format!(
            "HTTP/1.1 {status} X\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        ));
    }

    pub fn reply_with_bytes(mut self, headers: &str, body: &[u8]) {
        let head = format!(
            "HTTP/1.1 200 \r\nConnection: close\r\n{headers}Content-Length: {}\r\n\r\n",
            body.len()
        );
        self.stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    }

    pub fn begin_stream(&mut self) {
        self.send(
            "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n",
        );
    }

    pub fn send_event(&mut self, data: impl std::fmt::Display) {
        self.send(&format!("data: {data}\n\n"));
    }

    pub fn send(&mut self, text: &str) {
        self.stream.write_all(text.as_bytes()).unwrap();
    }
}
