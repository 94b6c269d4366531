//! Reads each line of a new batch as `intake` reads an ordinary call: its keys, its price and its bound.
//!
//! That takes seconds for a large batch, so it is done on a thread of its own, one line at a time.

use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use http::{HeaderMap, Uri};

use super::message::ArrivedLine;
use super::texts::BatchText;
use crate::base::{Digest, Label, Money, label};
use crate::format::{BatchOrder, HostTreatment, LineTerms, ReachedHost, Stage};
use crate::gateway::hosts::HostRule;
use crate::gateway::intake::{Intake, recorded_upstream};
use crate::pricing::{ListSource, Price};
use crate::rules::Reservation;
use crate::wire::batch::{self, OrderedLine};
use crate::wire::{
    self, AddressDigest, OrRefusal, Protocol, ProviderRequest, Refusal, RequestAddress,
};

/// Looking a model up is slow, and no real batch has so many.
const MODELS_MAX: usize = 100;

/// What all the lines of a batch have in common.
pub struct LineContext {
    pub intake: Arc<Intake>,
    pub order: BatchOrder,
    pub protocol: &'static dyn Protocol,
    /// Those of the request that creates the batch. Its address keeps a line's key apart from any ordinary call's.
    pub headers: HeaderMap,
    pub address: AddressDigest,
    /// `None` if nothing can be bought, because the run is offline.
    pub uri: Option<Uri>,
    pub rule: HostRule,
    pub variable: Label,
}

struct LineReader<'a> {
    context: &'a LineContext,
    prices: HashMap<String, OrRefusal<Arc<Price>>>,
    last_refusal: Option<Arc<Refusal>>,
    read: ReadLines,
}

#[derive(Default)]
pub struct ReadLines {
    pub lines: Vec<ArrivedLine>,
    /// How many bytes each has in the text.
    pub lengths: Vec<usize>,
    pub terms: Vec<(LineTerms, Reservation)>,
    pub host: Option<ReachedHost>,
}

/// Why the lines were not read to their end.
pub enum Unread {
    /// Fetch it, and read them again.
    NeedsList(ListSource),
    Refused(Refusal),
}

pub fn read_lines(context: &LineContext, text: &BatchText) -> Result<ReadLines, Unread> {
    let unfit = |why| Unread::Refused(Refusal::BatchUnfit(why));
    let mut reader = LineReader {
        context,
        prices: HashMap::default(),
        last_refusal: None,
        read: ReadLines::default(),
    };
    let mut outcome = Ok(());
    let mut visit = |line: OrderedLine| {
        outcome = reader.add(line);
        if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let mut source = text.reader().map_err(|error| unfit(error.to_string()))?;
    batch::each_checked_line(&context.order, &mut source, &mut visit).map_err(unfit)?;
    outcome?;
    for (terms, reservation) in &mut reader.read.terms {
        let is_metered = reservation.host.is_some_and(|it| it.treatment == HostTreatment::Metered);
        terms.rates = reservation.price.as_ref().filter(|_| is_metered).map(|price| price.given());
    }
    Ok(reader.read)
}

impl LineReader<'_> {
    fn add(&mut self, line: OrderedLine) -> Result<(), Unread> {
        let LineContext { intake, protocol, headers, address, uri, rule, .. } = self.context;
        let number = self.read.lines.len() + 1;
        let request =
            ProviderRequest::parse(*protocol, headers, Bytes::copy_from_slice(line.body), None)
                .map_err(|refusal| Unread::Refused(Refusal::BatchLine(number, refusal.into())))?;
        if let Some(list) =
            uri.as_ref().and_then(|to| intake.missing_list(to, *rule, None, &request))
        {
            return Err(Unread::NeedsList(list));
        }
        let address = RequestAddress { digest: *address, headers, upstream_and_path: None };
        let reply_keys = intake.keys(&address, &request).into();
        let purchase = self.purchase(&request).map_err(|refusal| self.shared(refusal));
        if self.prices.len() > MODELS_MAX {
            let why = format!("it names over {MODELS_MAX} models; split it");
            return Err(Unread::Refused(Refusal::BatchUnfit(why)));
        }
        self.read.lengths.push(line.whole.len());
        self.read.lines.push(ArrivedLine {
            custom_id: line.custom_id,
            reply_keys,
            request: Digest::of(line.body),
            purchase,
        });
        Ok(())
    }

    /// Many lines are often refused for one reason.
    fn shared(&mut self, refusal: Refusal) -> Arc<Refusal> {
        let same = self.last_refusal.take().filter(|last| **last == refusal);
        self.last_refusal.insert(same.unwrap_or_else(|| refusal.into())).clone()
    }

    fn purchase(&mut self, request: &ProviderRequest) -> OrRefusal<(Money, u32)> {
        let LineContext { intake, protocol, uri, rule, variable, .. } = self.context;
        let (uri, model) = (uri.as_ref().ok_or(Refusal::NotKept)?, &request.facts.model);
        let pricing = intake.price_context(uri, *rule, model);
        let host = Some(intake.host_of(uri, *rule, model));
        // The host is metered if any line's model is.
        self.read.host = self.read.host.into_iter().chain(host).min();
        let look_up = || match &pricing {
            Some(pricing) => match pricing.price(model) {
                Ok(price) => Ok(Arc::new(price.in_batch())),
                Err(why) => Err(Refusal::NoPrice { why, nearby_host: None }),
            },
            None => Ok(Price::free().into()),
        };
        let price = self.prices.entry(model.clone()).or_insert_with(look_up).clone()?;
        let (amount, terms) = wire::bound_line(request, &price, pricing.as_ref())?;
        let known = &mut self.read.terms;
        let position = known.iter().position(|(other, _)| *other == terms).unwrap_or_else(|| {
            let shared = Reservation {
                stage: Stage::Answer,
                provider: label(protocol.provider()),
                model: terms.model,
                upstream: recorded_upstream(*protocol, *variable),
                host,
                price: Some(price),
                is_batch_line: true,
                ..Reservation::default()
            };
            known.push((terms, shared));
            known.len() - 1
        });
        Ok((amount, position as u32))
    }
}
