//! A machine whose whole internet is a loopback proxy, and a client that obeys its environment as an SDK does.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use crate::common::Transcript;
use crate::scripted::{CollectSetup, RunningCollector, ScriptedWorker};

const HOSTS: [&str; 15] = [
    "api.anthropic.com",
    "api.openai.com",
    "github.com",
    "judge.corp.test",
    "codestral.mistral.ai",
    "api.groq.com",
    "api.together.xyz",
    "api.x.ai",
    "api.perplexity.ai",
    "openrouter.ai",
    "raw.githubusercontent.com",
    "llm.corp.test",
    "data.corp.test",
    "*.googleapis.com",
    "*.us-east-1.amazonaws.com",
];

pub trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

/// A status, a content type and a body.
pub type Served = (u16, &'static str, Vec<u8>);

pub fn json_reply(body: &Value) -> Served {
    (200, "application/json", body.to_string().into())
}

pub struct Internet {
    pub setup: CollectSetup,
    pub proxy: String,
    /// Where the same hosts answer a client that connects directly. `seen` calls the host `direct` then.
    pub direct_port: u16,
    /// The host and path of each request that has reached it, and the request's head.
    pub seen: Arc<Mutex<Vec<(String, String)>>>,
}

/// A run whose command only waits, while the test makes its requests.
pub struct Wrapped<'a> {
    run: RunningCollector,
    worker: ScriptedWorker<'a>,
    pub variables: BTreeMap<String, String>,
}

#[allow(deprecated)]
fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub fn read_head(from: &mut impl BufRead) -> io::Result<String> {
    let lines = from.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    lines.map(|line| Ok(line? + "\n")).collect()
}

fn read_body(from: &mut impl BufRead, head: &str) -> io::Result<Vec<u8>> {
    let (head, mut body) = (head.to_lowercase(), Vec::new());
    if let Some(length) = head.lines().find_map(|line| line.strip_prefix("content-length: ")) {
        from.take(length.parse().unwrap()).read_to_end(&mut body)?;
    } else if head.contains("transfer-encoding: chunked") {
        while let Some(Ok(line)) = from.lines().find(|it| !it.as_ref().is_ok_and(String::is_empty))
            && line != "0"
        {
            from.take(u64::from_str_radix(&line, 16).unwrap()).read_to_end(&mut body)?;
        }
    }
    Ok(body)
}

pub fn over_tls(stream: TcpStream, host: &str, trusted: &Path) -> Box<dyn Duplex> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_file_iter(trusted).unwrap().flatten());
    let config = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
    let connection = ClientConnection::new(config, host.to_owned().try_into().unwrap()).unwrap();
    Box::new(StreamOwned::new(connection, stream))
}

/// Sends a request whose `head` lacks only the body's length, and returns the reply's status and body.
pub fn exchange(stream: Box<dyn Duplex>, head: &str, body: &Value) -> io::Result<(u16, Vec<u8>)> {
    let (mut stream, body) = (BufReader::new(stream), body.to_string());
    let text = format!("{head}Content-Length: {}\r\n\r\n{body}", body.len());
    stream.get_mut().write_all(text.as_bytes())?;
    let head = read_head(&mut stream)?;
    let status = head.split(' ').nth(1).ok_or(io::ErrorKind::UnexpectedEof)?.parse().unwrap();
    Ok((status, read_body(&mut stream, &head)?))
}

fn serve_each(
    listener: TcpListener,
    answer: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static,
) {
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let answer = answer.clone();
            std::thread::spawn(move || answer(stream?));
        }
    });
}

impl Internet {
    /// `serve` is given each request's host and path.
    pub fn new(serve: impl Fn(&str) -> Served + Send + Sync + 'static) -> Self {
        let (setup, listener) =
            (crate::wrapped::setup(), TcpListener::bind("127.0.0.1:0").unwrap());
        let made = rcgen::generate_simple_self_signed(HOSTS.map(String::from)).unwrap();
        setup
            .sandbox
            .write("own.pem", pem::encode(&pem::Pem::new("CERTIFICATE", &made.cert.der()[..])));
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .unwrap();
        let config = Arc::new(
            config
                .with_no_client_auth()
                .with_single_cert(vec![made.cert.der().clone()], key.into())
                .unwrap(),
        );
        let (proxy, seen) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
        let log = seen.clone();
        let answer = Arc::new(move |stream: TcpStream, host: &str| {
            let mut inner = BufReader::new(StreamOwned::new(
                ServerConnection::new(config.clone()).unwrap(),
                stream,
            ));
            let head = read_head(&mut inner)?;
            read_body(&mut inner, &head)?;
            let place = host.to_owned() + head.split(' ').nth(1).unwrap_or_default();
            let (status, kind, body) = serve(&place);
            log.lock().unwrap().push((place, head));
            let head = format!(
                "HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            inner.get_mut().write_all(&[head.as_bytes(), &body].concat())
        });
        let (direct, answer_directly) = (TcpListener::bind("127.0.0.1:0").unwrap(), answer.clone());
        let direct_port = direct.local_addr().unwrap().port();
        serve_each(direct, move |stream| answer_directly(stream, "direct"));
        serve_each(listener, move |stream| {
            let head = read_head(&mut BufReader::new(&stream))?;
            let Some(target) = head.strip_prefix("CONNECT ") else { return Ok(()) };
            (&stream).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            answer(stream, target.split(':').next().unwrap())
        });
        Self { setup, proxy, direct_port, seen }
    }

    pub fn places(&self) -> Vec<String> {
        self.seen.lock().unwrap().iter().map(|(place, _)| place.clone()).collect()
    }

    pub fn command(&self, options: &str) -> Command {
        let line =
            format!("run store {options} -- /bin/sh -c 'env >env.txt; . ./worker.sh' task.py");
        self.in_this_internet(self.setup.sandbox.command(&line))
    }

    pub fn in_this_internet(&self, mut command: Command) -> Command {
        command
            .env("HTTPS_PROXY", &self.proxy)
            .env("SSL_CERT_FILE", self.setup.sandbox.path("own.pem"));
        command.env("ATTESTOR_SLOT", "command").env("ATTESTOR_INPUT", "input");
        command
    }

    pub fn start(&self, options: &str) -> Wrapped<'_> {
        let (run, worker) =
            (self.setup.start_command(self.command(options)), self.setup.next_worker("command"));
        let text = self.setup.sandbox.read("env.txt");
        let variables = text.lines().filter_map(|line| line.split_once('='));
        Wrapped { run, worker, variables: variables.map(|(a, b)| (a.into(), b.into())).collect() }
    }
}

impl Wrapped<'_> {
    /// The proxy's address, and the header that it wants.
    pub fn proxy(&self) -> (&str, String) {
        let (user, address) =
            self.variables["https_proxy"]["http://".len()..].split_once('@').unwrap();
        (address, format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(user)))
    }

    /// A connection to the host, over TLS if a file of authorities is given.
    pub fn connect(&self, host: &str, trusted: Option<&str>) -> io::Result<Box<dyn Duplex>> {
        let (address, header) = self.proxy();
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(std::time::Duration::from_secs(60)))?;
        let port = if host.contains(':') { "" } else { ":443" };
        write!(stream, "CONNECT {host}{port} HTTP/1.0\r\n{header}\r\n")?;
        let head = read_head(&mut BufReader::with_capacity(1, &stream))?;
        if !head.contains(" 200 ") {
            return Err(io::Error::other(head));
        }
        let Some(trusted) = trusted else { return Ok(Box::new(stream)) };
        Ok(over_tls(stream, host, trusted.as_ref()))
    }

    /// `request` is a method and a URL, and may go on with lines of headers.
    pub fn send(&self, request: &str, body: &Value, trusted: &str) -> io::Result<(u16, Vec<u8>)> {
        let (line, headers) = request
            .split_once('\n')
            .map_or((request, String::new()), |(a, b)| (a, b.to_owned() + "\r\n"));
        let (method, url) = line.split_once(' ').unwrap();
        let (scheme, (host, path)) =
            url.split_once("://").map(|(a, b)| (a, b.split_once('/').unwrap())).unwrap();
        let stream = self.connect(host, Some(trusted).filter(|_| scheme == "https"))?;
        exchange(stream, &format!("{method} /{path} HTTP/1.1\r\nHost: {host}\r\n{headers}"), body)
    }

    pub fn post(&self, url: &str, body: &Value) -> (u16, Vec<u8>) {
        self.send(&format!("POST {url}"), body, &self.variables["SSL_CERT_FILE"]).unwrap()
    }

    pub fn finish(self) -> Transcript {
        crate::wrapped::finish(self.run, &self.worker)
    }
}
