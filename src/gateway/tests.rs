//! The relay's promise, tried on the real gateway: for any reply, split anywhere and cut anywhere, the
//! client's bytes are the provider's.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fastrand::Rng;
use hyper_util::client::proxy::matcher::Matcher;

use super::*;
use crate::pricing::PriceBook;
use crate::wire::AddressDigest;

const CASES: u64 = 400;
const ENDPOINTS: [&str; 3] = ["chat/completions", "responses", "messages"];
/// Each means something to some protocol's reader, or is what no reader expects.
const FRAGMENTS: [&[u8]; 16] = [
    b"data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n",
    b"data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\r\n\r\n",
    b"data: {\"choices\":[],\"usage\":{\"prompt_tokens\":1,\"completion_tokens\":1}}\n\n",
    b"data: [DONE]\n\n",
    b"event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n",
    b"data: {\"type\":\"message_delta\",\"delta\":{\"stop_reason\":\"end_turn\"}}\n\n",
    b"data: {\"type\":\"message_stop\"}\n\n",
    b"data: {\"type\":\"response.failed\",\"response\":{}}\n\n",
    b"{\"choices\":[{\"message\":{\"content\":\"\\ud83d\"},\"finish_reason\":\"stop\"}],\"x\":NaN}",
    b"{\"error\":{\"code\":502}}",
    b": busy\n\n",
    b"\n",
    b"data: {",
    b"<html>Sign in</html>",
    b"\x1f\x8b\xff\x00",
    &[b'x'; 70_000],
];

/// A gateway before this provider, whose desk admits everything. Returns the base of its paths.
fn gateway(provider: &TcpListener) -> (Gateway, String) {
    let base = format!("http://{}", provider.local_addr().unwrap()).parse().ok();
    let upstream = Upstream {
        base,
        name: String::new(),
        address_digest: AddressDigest::default(),
        version: "/v1",
    };
    let table = r#"{"m": {"input_per_mtok": 1, "output_per_mtok": 1, "max_output_tokens": 9}}"#;
    let prices = PriceBook::new(serde_json::from_str(table).unwrap(), None).unwrap();
    let settings = GatewaySettings {
        unfetched_bases: Vec::new(),
        router: Router {
            upstreams: [(OPENAI.into(), upstream)].into(),
            hosts: HostRules::default(),
            port_owners: Arc::new(|_| PortOwner::Other),
            is_offline: false,
        },
        intake: Intake::new(prices.into(), None),
        network: Network {
            proxies: Matcher::builder().build().into(),
            proxy_addresses: Vec::new(),
            roots: Arc::default(),
        },
        idle: Duration::from_secs(60),
        log: TrafficLog::default(),
    };
    let (itself, drain) = (Arc::new(OnceLock::<Mailbox>::new()), DrainCancel::default());
    let known = itself.clone();
    let desk: Mailbox = Arc::new(move |message| match message {
        GatewayMessage::Admit(call, responder) => {
            let reserved = ReservedCall::new(call.caller, 1, known.get().unwrap().clone(), &drain);
            responder.send(Ok(Clearance::Send(reserved)));
        }
        GatewayMessage::Book(_, Some(responder)) => responder.send(Ok(())),
        _ => (),
    });
    itself.get_or_init(|| desk.clone());
    let secrets = Secrets::default();
    let path = format!("/{}/answer/v1", secrets.issue(Caller::Command).unwrap());
    (Gateway::start(settings, 200, secrets, desk).unwrap(), path)
}

fn read_head(from: &mut impl BufRead) -> Vec<String> {
    from.lines().map(|line| line.unwrap().to_lowercase()).take_while(|it| !it.is_empty()).collect()
}

fn stated_length(head: &[String]) -> Option<usize> {
    head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
}

/// The body of a response, and whether it came to its proper end.
fn read_body(from: &mut impl BufRead, head: &[String]) -> (Vec<u8>, bool) {
    let mut body = Vec::new();
    if let Some(length) = stated_length(head) {
        let read = from.take(length as u64).read_to_end(&mut body).unwrap();
        return (body, read == length);
    }
    while let Some(line) = from.lines().map(Result::unwrap).find(|line| !line.is_empty()) {
        match u64::from_str_radix(&line, 16).unwrap() {
            0 => return (body, true),
            length => drop(from.take(length).read_to_end(&mut body).unwrap()),
        }
    }
    (body, false)
}

#[test]
fn the_clients_bytes_are_the_providers() {
    let provider = TcpListener::bind("127.0.0.1:0").unwrap();
    let (gateway, base) = gateway(&provider);
    for seed in 0..CASES {
        let mut rng = Rng::with_seed(seed);
        let reply: Vec<u8> =
            (0..rng.usize(1..7)).flat_map(|_| rng.choice(FRAGMENTS).unwrap()).copied().collect();
        let (is_cut, is_chunked) = (rng.u8(..3) == 0, rng.bool());
        let sent = &reply[..if is_cut { rng.usize(..reply.len()) } else { reply.len() }];
        let status = rng.choice([200, 200, 200, 400, 503]).unwrap();
        let headers = [
            rng.choice(["content-type: text/event-stream", "content-type: application/json"]),
            rng.choice(["x-any: 1", "x-any: 2", "content-encoding: gzip", "content-encoding: br"]),
        ]
        .map(Option::unwrap);

        let mut client = BufReader::new(TcpStream::connect(gateway.address).unwrap());
        let request = r#"{"model":"m","stream":true,"stream_options":{"include_usage":true}}"#;
        let (endpoint, length) = (rng.choice(ENDPOINTS).unwrap(), request.len());
        let text =
            format!("POST {base}/{endpoint} HTTP/1.1\r\ncontent-length: {length}\r\n\r\n{request}");
        client.get_mut().write_all(text.as_bytes()).unwrap();

        let mut at_provider = BufReader::new(provider.accept().unwrap().0);
        let head = read_head(&mut at_provider);
        assert_eq!(read_body(&mut at_provider, &head).0, request.as_bytes());
        let mut out = at_provider.into_inner();
        out.set_nodelay(true).unwrap();
        let framing = if is_chunked {
            "transfer-encoding: chunked".into()
        } else {
            format!("content-length: {}", reply.len())
        };
        write!(
            out,
            "HTTP/1.1 {status} X\r\nconnection: close\r\n{framing}\r\n{}\r\n\r\n",
            headers.join("\r\n")
        )
        .unwrap();
        let mut rest = sent;
        while let Some((piece, later)) = rest.split_at_checked(rng.usize(1..=rest.len().max(1))) {
            let (before, after) = if is_chunked {
                (format!("{:x}\r\n", piece.len()), "\r\n")
            } else {
                Default::default()
            };
            out.write_all(&[before.as_bytes(), piece, after.as_bytes()].concat()).unwrap();
            // Now and then for longer than the gateway gathers a reply.
            std::thread::sleep(Duration::from_micros(if rng.u8(..30) == 0 { 25_000 } else { 200 }));
            rest = later;
        }
        if is_chunked && !is_cut {
            out.write_all(b"0\r\n\r\n").unwrap();
        }
        drop(out);

        let head = read_head(&mut client);
        assert!(head[0].contains(&status.to_string()), "seed {seed}: {head:?}");
        assert!(headers.iter().all(|it| head.contains(&it.to_string())), "seed {seed}: {head:?}");
        assert!(read_body(&mut client, &head) == (sent.to_vec(), !is_cut), "seed {seed}");
    }
}
