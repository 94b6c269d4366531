//! Starts children that cannot connect to certain ports.
//!
//! Landlock restricts one thread and whatever it starts. So a spare thread restricts itself, and starts every
//! child, while attestor's own threads stay free. That takes no privilege.

use std::io;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Sender};

type Order = (Command, Sender<io::Result<Child>>);

/// By default it restricts nothing.
#[derive(Default)]
pub struct Spawner(Option<Sender<Order>>);

impl Spawner {
    /// `None` if the system cannot do it.
    #[cfg(target_os = "linux")]
    pub fn denying(ports: Vec<u16>) -> Option<Self> {
        use landlock::{
            AccessNet, CompatLevel, Compatible, NetPort, Ruleset, RulesetAttr, RulesetCreatedAttr,
            RulesetError,
        };

        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let ruleset = ruleset.handle_access(AccessNet::ConnectTcp).ok()?.create().ok()?;
        let (orders, inbox) = mpsc::channel::<Order>();
        let serve = move || {
            // Landlock can only allow, so each other port takes a rule. That is done while the store is opened.
            let allowed = (0..=u16::MAX).filter(|port| !ports.contains(port));
            let rules = allowed
                .map(|port| Ok::<_, RulesetError>(NetPort::new(port, AccessNet::ConnectTcp)));
            let restricted = ruleset.add_rules(rules).and_then(|it| it.restrict_self());
            for (mut command, answer) in inbox {
                let _ = answer.send(match &restricted {
                    Ok(_) => command.spawn(),
                    Err(cause) => Err(io::Error::other(format!(
                        "Landlock failed ({cause}); --no-fence does without it"
                    ))),
                });
            }
        };
        std::thread::Builder::new().spawn(serve).ok().map(|_| Self(Some(orders)))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn denying(_: Vec<u16>) -> Option<Self> {
        None
    }

    pub fn spawn(&self, mut command: Command) -> io::Result<Child> {
        let Some(orders) = &self.0 else { return command.spawn() };
        let (answer, answered) = mpsc::channel();
        let _ = orders.send((command, answer));
        answered.recv().map_err(io::Error::other)?
    }
}
