//! A client that ignores the proxy is carried to the gateway, and everything else about it works as it would have.
//!
//! The wrapped command is a shell that connects where the test tells it to, and hands the test that connection.
//! A model's address with a port of its own stands in for port 443, at which only root could listen.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::Value;

use crate::common::Transcript;
use crate::fence::{hosts, internet};
use crate::internet::*;
use crate::scripted::*;

const DIALLER: &str = r#"
env > env.txt
while exec 4<>/dev/tcp/127.0.0.1/$1 && read -r port <&4; do
  ( { echo connected >&4; cat <&3 >&4 & cat <&4 >&3 & wait -n; kill $(jobs -p); } 3<>/dev/tcp/127.0.0.1/$port ) 2>/dev/null &
done
wait
"#;

struct Dialler<'a> {
    net: &'a Internet,
    run: RunningCollector,
    orders: TcpListener,
}

impl<'a> Dialler<'a> {
    /// A model's address has each of the `ports`.
    fn start(net: &'a Internet, options: &str, ports: &[u16]) -> Self {
        Self::start_under(net, &[], options, ports)
    }

    /// `launcher` starts attestor.
    fn start_under(net: &'a Internet, launcher: &[&str], options: &str, ports: &[u16]) -> Self {
        let (sandbox, orders) = (&net.setup.sandbox, TcpListener::bind("127.0.0.1:0").unwrap());
        orders.set_nonblocking(true).unwrap();
        let addresses =
            ports.iter().map(|port| format!("# base_url: https://judge.corp.test:{port}\n"));
        sandbox.write("dialler.sh", addresses.collect::<String>() + DIALLER);
        let port = orders.local_addr().unwrap().port();
        let line = format!("run store --log traffic.log {options} -- /bin/bash dialler.sh {port}");
        let run =
            net.setup.start_command(net.in_this_internet(sandbox.command_under(launcher, &line)));
        Self { net, run, orders }
    }

    fn next_order(&self) -> TcpStream {
        let (stream, _) = wait_for("the shell", || self.orders.accept().ok());
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }

    /// `None` if the shell's `connect()` failed.
    fn dial(&self, port: u16) -> Option<TcpStream> {
        let mut stream = self.next_order();
        writeln!(stream, "{port}").unwrap();
        stream.read_exact(&mut [0; "connected\n".len()]).ok().map(|()| stream)
    }

    /// The status of a model call to the host, over a connection to the internet's direct port.
    fn call(&self, host: &str, trusted: Option<&str>) -> std::io::Result<u16> {
        let stream = self.dial(self.net.direct_port).unwrap();
        let (sandbox, variables) =
            (&self.net.setup.sandbox, self.net.setup.sandbox.read("env.txt"));
        let bundle = variables.lines().find_map(|line| line.strip_prefix("SSL_CERT_FILE="));
        let secured = over_tls(stream, host, &sandbox.path(trusted.or(bundle).unwrap()));
        let (head, body) = (
            format!("POST /v1/chat/completions HTTP/1.1\r\nHost: {host}\r\n"),
            chat_request("question"),
        );
        Ok(exchange(secured, &head, &body)?.0)
    }

    fn finish(self) -> Transcript {
        drop(self.next_order());
        self.run.wait_for_exit()
    }
}

fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// Whether this machine can carry at all. Some containers cannot, and there a run must say so.
fn can_carry(net: &Internet) -> bool {
    let said = net.setup.sandbox.run("run trial --allowance 1 -- /bin/true").exits(0);
    !said.stderr.contains("[fence-unavailable]")
}

fn is_capped_and_replayed(launcher: &[&str]) {
    let net = internet();
    if !can_carry(&net) {
        return;
    }
    let dialler = Dialler::start_under(&net, launcher, "--allowance 0.0115", &[net.direct_port]);
    assert_eq!([(); 3].map(|()| dialler.call("api.groq.com", None).unwrap()), [200, 200, 402]);
    dialler.finish().exits(125);
    assert_eq!(hosts(&net), format!("api.groq.com:{} metered ", net.direct_port));
    assert_eq!(net.setup.reported_and_held(), [2.0 * CALL_COST_USD, 0.0]);
    let calls = |net: &Internet| net.places().into_iter().filter(|it| it.contains("/chat/"));
    assert!(calls(&net).eq(["direct/v1/chat/completions"; 2]), "{:?}", net.places());

    let dialler = Dialler::start_under(&net, launcher, "--offline", &[]);
    assert_eq!([(); 3].map(|()| dialler.call("api.groq.com", None).unwrap()), [200, 200, 400]);
    dialler.finish().exits(125);
    assert_eq!(calls(&net).count(), 2);
    let log = net.setup.sandbox.read("traffic.log");
    for said in [
        "because it is a known provider",
        "and cost $0.001",
        "refused: the allowance",
        "kept reply",
    ] {
        assert!(log.contains(said) && !log.contains("SECRET"), "{said}: {log}");
    }
}

#[test]
fn a_direct_call_is_capped_and_replayed_and_goes_where_it_was_dialled() {
    is_capped_and_replayed(&[]);
}

#[test]
#[ignore = "needs strace"]
fn so_it_is_where_a_socket_cannot_be_taken_from_its_process() {
    is_capped_and_replayed(&[
        "strace",
        "-f",
        "-o",
        "/dev/null",
        "-e",
        "inject=pidfd_getfd:error=EPERM",
    ]);
}

#[test]
fn a_client_with_its_own_authority_is_refused_only_where_a_model_is_expected() {
    let net = internet();
    if !can_carry(&net) {
        return;
    }
    let (port, own) = (net.direct_port, Some("own.pem"));
    let dialler = Dialler::start(&net, "--allowance 1", &[port]);
    assert_eq!(
        ["data.corp.test", "llm.corp.test"].map(|it| dialler.call(it, own).unwrap()),
        [200; 2]
    );
    assert!(
        dialler.call("api.groq.com", own).is_err() && dialler.call("judge.corp.test", own).is_err()
    );
    let said = dialler.finish().exits(125).says("--unmetered api.groq.com");
    said.says(&format!("--pass judge.corp.test:{port}"));
    assert_eq!(hosts(&net), format!("data.corp.test:{port} passed llm.corp.test:{port} passed "));
}

#[test]
fn bad_input_on_a_carried_port_is_tunnelled_and_holds_nobody_up() {
    let (net, (server, port)) = (internet(), listener());
    if !can_carry(&net) {
        return;
    }
    let dialler = Dialler::start(&net, "--allowance 1", &[net.direct_port, port]);
    let silent: Vec<_> = [&b""[..], b"\x16\x03\x01\x02", b"POS"]
        .map(|start| {
            let mut client = dialler.dial(port).unwrap();
            client.write_all(start).unwrap();
            (client, server.accept().unwrap())
        })
        .into();
    for first in [
        &b"SSH-2.0-x\r\n"[..],
        b"GET key\r\n",
        b"\x16\x03\x01\x00\x04\xff\xff\xff\xff",
        b"CONNECT a:1 HTTP/1.1\r\n\r\n",
    ] {
        let (mut client, mut received) = (dialler.dial(port).unwrap(), first.to_vec());
        client.write_all(first).unwrap();
        server.accept().unwrap().0.read_exact(&mut received).unwrap();
        assert_eq!(received, first);
    }
    let client = dialler.dial(port).unwrap();
    server.accept().unwrap().0.write_all(b"hello\n").unwrap();
    assert_eq!(BufReader::new(client).lines().next().unwrap().unwrap(), "hello");
    assert_eq!(dialler.call("api.groq.com", None).unwrap(), 200);
    drop(silent);
    dialler.finish().exits(0).says("[hosts-passed]").says(&format!("127.0.0.1:{port}"));
}

#[test]
fn a_dead_address_fails_to_connect_and_another_port_is_untouched() {
    let (net, (server, other_port)) = (internet(), listener());
    // Nothing may listen at port 1 without privileges, and so no other test does.
    let dialler = Dialler::start(&net, "--allowance 1", &[1]);
    assert!(dialler.dial(1).is_none());
    let mut client = dialler.dial(other_port).unwrap();
    client.write_all(b"POST /v1/chat/completions HTTP/1.1\r\nHost: api.groq.com\r\n\r\n").unwrap();
    assert!(
        BufReader::new(server.accept().unwrap().0)
            .lines()
            .next()
            .unwrap()
            .unwrap()
            .starts_with("POST")
    );
    drop(client);
    dialler.finish().exits(0);
    assert_eq!(hosts(&net), "");
}

#[test]
fn an_address_that_is_named_with_no_port_is_carried_at_every_port() {
    let net = internet();
    if !can_carry(&net) {
        return;
    }
    let dialler = Dialler::start(&net, "--allowance 1 --meter localhost", &[]);
    assert_eq!(dialler.call("api.groq.com", None).unwrap(), 200);
    dialler.finish().exits(0).says("bought 1 call");
    let run = |options| net.setup.sandbox.run(&format!("run store {options} -- /bin/true"));
    run("--meter a.test --pass A.test").exits(125).says("both --pass and --meter");
    run("--pass api.groq.com").exits(0).says("[provider-cleared]");
}

#[test]
fn more_connections_than_there_are_files_for_are_refused_by_name() {
    let (net, (_server, port)) = (internet(), listener());
    if !can_carry(&net) {
        return;
    }
    let launcher = ["/bin/sh", "-c", "ulimit -n 80; exec \"$@\"", "-"];
    let dialler = Dialler::start_under(&net, &launcher, "--allowance 1", &[port]);
    let silent: Vec<_> = (0..40).map_while(|_| dialler.dial(port)).collect();
    assert!((10..40).contains(&silent.len()), "{}", silent.len());
    drop(silent);
    dialler.finish().exits(125).says("ulimit -n");
}

#[test]
fn a_direct_connection_to_the_users_proxy_is_served_by_attestors() {
    let net = internet();
    if !can_carry(&net) {
        return;
    }
    let dialler = Dialler::start(&net, "--allowance 1", &[]);
    let mut stream = dialler.dial(net.proxy.rsplit(':').next().unwrap().parse().unwrap()).unwrap();
    write!(stream, "CONNECT api.groq.com:443 HTTP/1.1\r\n\r\n").unwrap();
    assert!(read_head(&mut BufReader::with_capacity(1, &stream)).unwrap().contains(" 200 "));
    let pinned = over_tls(stream, "api.groq.com", &net.setup.sandbox.path("own.pem"));
    assert!(exchange(pinned, "GET / HTTP/1.1\r\n", &Value::Null).is_err());
    dialler.finish().exits(125).says("would not talk to the gateway");
    assert!(net.places().is_empty());
}

#[test]
fn with_no_fence_a_direct_call_goes_out_and_the_gate_must_be_told() {
    let net = internet();
    let dialler = Dialler::start(&net, "--allowance 1 --no-fence", &[net.direct_port]);
    assert_eq!(dialler.call("api.groq.com", Some("own.pem")).unwrap(), 200);
    dialler.finish().exits(0);
    let sandbox = &net.setup.sandbox;
    sandbox.run("verify store --max-exposure 1").exits(1).says("in run 1").says("add --no-fence");
    sandbox.run("verify store --max-exposure 1 --no-fence").exits(0);
}

#[test]
fn a_system_that_cannot_carry_is_named_before_the_start() {
    // A tree of processes can have only one listener, so an inner attestor has none.
    let (net, program) = (internet(), env!("CARGO_BIN_EXE_attestor"));
    let line = format!("run outer --allowance 1 -- {program} run store --allowance 1 -- /bin/true");
    net.setup.sandbox.run(&line).exits(0).says("[fence-unavailable]");
    net.setup.sandbox.run("verify store --max-exposure 1").exits(1).says("could connect round");
}

#[test]
fn the_command_inherits_its_signals_and_its_file_limit_as_they_were() {
    let net = internet();
    let (sandbox, show) = (&net.setup.sandbox, "trap; ulimit -Sn");
    for setup in ["ulimit -Sn 300", "trap '' INT QUIT PIPE USR1 TSTP; ulimit -Sn 301"] {
        let launcher = [
            "/bin/bash",
            "-c",
            &format!("{setup}; /bin/bash -c '{show}' >alone; exec \"$@\""),
            "-",
        ];
        let line = format!("run store --allowance 1 -- /bin/bash -c '{show}'");
        let said = net.setup.start_command(sandbox.command_under(&launcher, &line)).wait_for_exit();
        assert_eq!(said.exits(0).stdout, sandbox.read("alone"));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_orphan_is_reaped_while_the_command_runs() {
    let script = "(/bin/sleep 0.1 & echo $! >orphan); while kill -0 $(/bin/cat orphan); do /bin/sleep 0.05; done";
    let setup = crate::wrapped::setup();
    crate::wrapped::run_once(&setup, &format!("--allowance 1 -- /bin/sh -c '{script}'")).exits(0);
}

#[test]
fn a_harness_that_calls_from_containers_is_not_started() {
    let setup = crate::wrapped::setup();
    setup.sandbox.write("harbor", "#!/bin/sh\necho $OPENAI_BASE_URL\n");
    let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(setup.sandbox.path("harbor"), executable).unwrap();
    let run = |options: &str, agent: &str| {
        crate::wrapped::run_once(
            &setup,
            &format!("--allowance 1 {options} -- ./harbor run {agent}"),
        )
    };
    run("", "-a claude-code").exits(125).says("containers").says("--no-fence");
    assert!(!setup.sandbox.path("store").exists());
    assert!(run("", "--agent=terminus-2").exits(0).stdout.contains("/answer/"));
    assert_eq!(run("--no-fence", "-a codex").exits(0).stdout.trim(), setup.provider_url() + "/v1");
}
