//! A subscription's life, against localstripe.

use std::process::Stdio;

use aws_lc_rs::hmac;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::timeout,
};

use super::harness::{PATIENCE, Plane, asset, client, column, eventually, read, text, tool};
use crate::clock::Timestamp;

const SECRET: &str = "whsec_canary";

/// A plane that bills, with the token of a team that has yet to pay.
struct Shop {
    plane: Plane,
    administrator: String,
    stripe: String,
    process: Child,
}

impl Shop {
    async fn open() -> Self {
        let mut python = Command::new(tool("python/bin/python"));
        python.arg(asset("stripe_stand_in.py")).stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = python.spawn().expect("this needs localstripe, which `make test` installs");
        let stripe = timeout(PATIENCE, BufReader::new(process.stdout.as_mut().unwrap()).lines().next_line())
            .await
            .unwrap()
            .unwrap()
            .unwrap();
        let mut plane = Plane::new().await;
        plane.options.endpoints.stripe = stripe.clone();
        plane.restart().await;
        let keys = json!({"public_url": "https://shop.test", "stripe_secret_key": "sk_test_canary", "stripe_webhook_secret": SECRET});
        plane.ok("PATCH /installation/settings", keys).await;
        let (token, hook) = (plane.other_team().await, webhook(&plane));
        let shop = Self { administrator: std::mem::replace(&mut plane.token, token), plane, stripe, process };
        shop.at_stripe("POST /_config/webhooks/own", json!({"url": hook, "secret": SECRET})).await;
        for (name, interval, servers) in [("small", "month", 1), ("large", "year", 2)] {
            let price = format!("price_{name}");
            shop.at_stripe(
                "POST /v1/plans",
                json!({"id": price, "amount": 900, "currency": "eur", "interval": interval, "name": name}),
            )
            .await;
            let plan = json!({"name": name, "price": price, "servers": servers, "members": 1});
            assert_eq!(
                shop.plane.send_as(&shop.administrator, "POST /installation/plans", plan).await.0,
                200
            );
        }
        shop
    }

    async fn at_stripe(&self, route: &str, body: Value) -> Value {
        let (method, path) = route.split_once(' ').unwrap();
        let request =
            client().build().unwrap().request(method.parse().unwrap(), format!("{}{path}", self.stripe));
        let (status, answer) = read(request.bearer_auth("sk_test_canary").json(&body)).await;
        assert_eq!(status, 200, "{route}: {answer}");
        answer
    }

    async fn checkout(&self, plan: &str) -> String {
        text(&self.plane.ok("POST /billing/checkout", json!({"plan": plan})).await["url"])
    }

    async fn becomes(&self, status: &str) -> Value {
        eventually(&format!("it is {status}"), async || self.plane.get("/billing").await["status"] == status)
            .await;
        self.plane.get("/billing").await
    }

    async fn is_read(&self) -> bool {
        let customers = self.plane.context().store.read().await.unwrap().customers().await.unwrap();
        customers.iter().all(|it| !it.due_at.has_passed())
    }

    async fn deliver(&self, event: &Value, secret: &str) -> u16 {
        let (key, time) = (hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), Timestamp::now().0 / 1000);
        let tag = hex::encode(hmac::sign(&key, format!("{time}.{event}").as_bytes()));
        let request = client().build().unwrap().post(webhook(&self.plane)).body(event.to_string());
        read(request.header("stripe-signature", format!("t={time},v1={tag}"))).await.0
    }

    async fn assert_makes_nothing(&self) {
        for (route, body) in [
            ("POST /servers", json!({})),
            ("POST /projects", json!({"name": "new"})),
            ("POST /applications/apply", json!({"name": "new", "docker_registry_image_name": "web"})),
            ("POST /databases/postgresql", json!({})),
            ("POST /team/invitations", json!({"email": "new@example.test", "role": "viewer"})),
        ] {
            assert_eq!(self.plane.send(route, body).await.0, 402, "{route}");
        }
    }
}

fn webhook(plane: &Plane) -> String {
    plane.origin() + "/webhooks/stripe"
}

async fn pay(page: &str, card: &str) -> (u16, Value) {
    read(client().build().unwrap().post(format!("{page}?card=pm_card_{card}"))).await
}

#[tokio::test]
async fn a_team_subscribes_is_held_to_its_plan_and_lapses_with_its_apps_still_running() {
    let shop = Shop::open().await;
    let plane = &shop.plane;
    shop.assert_makes_nothing().await;
    let (abandoned, page) = (shop.checkout("large").await, shop.checkout("small").await);
    assert_eq!(pay(&abandoned, "visa").await.0, 400, "two checkouts were open");
    let subscription = pay(&page, "visa").await.1;
    assert_eq!(plane.send("POST /billing/checkout", json!({"plan": "large"})).await.0, 409);
    assert_eq!(shop.becomes("active").await["plan"]["name"], "small");

    plane.add_host("one", "eu").await;
    let deployment = plane.deploy(json!({})).await;
    let invite = async |name: &str| {
        plane
            .send(
                "POST /team/invitations",
                json!({"email": format!("{name}@example.test"), "role": "viewer"}),
            )
            .await
            .0
    };
    assert_eq!([invite("one").await, invite("one").await, invite("two").await], [201, 201, 402]);
    assert_eq!(
        plane.send("POST /servers", "").await,
        (402, json!({"message": "The plan small limits servers to 1."}))
    );
    assert_eq!(plane.send_as(&shop.administrator, "DELETE /installation/plans/small", "").await.0, 400);
    let usage = plane.send_as(&shop.administrator, "GET /installation/usage", "").await.1;
    assert_eq!(
        (&usage[0]["is_billed"], &usage[1]["usage"]["servers"], &usage[1]["usage"]["applications"]),
        (&json!(false), &json!(1), &json!(1))
    );

    // What the portal would do: a card that fails, and a change of plan that is charged to it.
    let (customer, own) =
        (text(&subscription["customer"]), format!("/v1/subscriptions/{}", text(&subscription["id"])));
    assert!(text(&plane.ok("POST /billing/portal", "").await["url"]).ends_with(&customer));
    let card = shop
        .at_stripe(
            "POST /v1/payment_methods/pm_card_chargeCustomerFail/attach",
            json!({"customer": customer}),
        )
        .await;
    shop.at_stripe(
        &format!("POST /v1/customers/{customer}"),
        json!({"invoice_settings": {"default_payment_method": card["id"]}}),
    )
    .await;
    shop.at_stripe("POST /v1/invoiceitems", json!({"customer": customer, "amount": 500, "currency": "eur"}))
        .await;
    shop.at_stripe(&format!("POST {own}"), json!({"items": [{"plan": "price_large"}]})).await;
    assert_eq!(shop.becomes("past_due").await["plan"]["name"], "large");
    shop.assert_makes_nothing().await;

    shop.at_stripe(&format!("DELETE {own}"), json!({})).await;
    shop.becomes("canceled").await;
    shop.assert_makes_nothing().await;
    plane.assert_only(&deployment);
    plane.deploy(json!({"env": {"MENDED": "yes"}})).await;

    pay(&shop.checkout("large").await, "visa").await;
    shop.becomes("active").await;
    plane.ok("POST /servers", "").await;
    let log = plane.get("/audit?take=100").await;
    assert!(
        column(&log, "action").contains(&"subscription.change".into()) && !log.to_string().contains("canary")
    );
}

#[tokio::test]
async fn webhooks_that_are_lost_repeated_reversed_or_forged_leave_what_stripe_has() {
    let shop = Shop::open().await;
    shop.at_stripe("POST /_config/webhooks/own", json!({"url": "http://127.0.0.1:9", "secret": SECRET}))
        .await;
    let is_read = async || shop.is_read().await;
    let page = shop.checkout("small").await;
    eventually("the checkout's own reading is over", is_read).await;
    let subscription = pay(&page, "visa").await.1;
    shop.plane.sql("UPDATE customers SET due_at = 1, notices = notices + 1").await;
    shop.becomes("active").await;

    shop.at_stripe(&format!("DELETE /v1/subscriptions/{}", text(&subscription["id"])), json!({})).await;
    let mut events = shop.at_stripe("GET /v1/events?limit=100", json!({})).await["data"].take();
    let events = events.as_array_mut().unwrap();
    events.retain(|it| text(&it["type"]).starts_with("customer.subscription"));
    events.sort_by_key(|it| it["type"] != "customer.subscription.deleted");
    assert_eq!(
        (events.len(), shop.deliver(&events[0], "whsec_forged").await, is_read().await),
        (2, 400, true)
    );
    assert_eq!(shop.plane.get("/billing").await["status"], "active");
    for event in events.iter().chain(events.iter()) {
        assert_eq!(shop.deliver(event, SECRET).await, 200);
        eventually("it has been read", is_read).await;
        assert_eq!(shop.plane.get("/billing").await["status"], "canceled");
    }
}

#[tokio::test]
async fn a_team_stays_paid_while_stripe_is_away() {
    let mut shop = Shop::open().await;
    pay(&shop.checkout("small").await, "visa").await;
    shop.becomes("active").await;
    shop.process.kill().await.unwrap();
    shop.plane.sql("UPDATE customers SET due_at = 1, notices = notices + 1").await;
    eventually("the reading is put off", async || shop.is_read().await).await;
    shop.plane.ok("POST /servers", "").await;
    assert!(
        text(&shop.plane.send("POST /billing/portal", "").await.1["message"])
            .starts_with("Stripe cannot be reached")
    );
}

#[tokio::test]
async fn a_declined_card_buys_nothing_and_with_billing_off_nothing_is_limited() {
    let shop = Shop::open().await;
    pay(&shop.checkout("small").await, "chargeCustomerFail").await;
    shop.becomes("incomplete").await;
    shop.assert_makes_nothing().await;
    let settings = shop
        .plane
        .send_as(&shop.administrator, "PATCH /installation/settings", json!({"is_billing": false}))
        .await
        .1;
    assert_eq!(settings["is_billing"], false);
    shop.plane.ok("POST /servers", "").await;
    assert_eq!(shop.deliver(&json!({}), SECRET).await, 404);
}

#[tokio::test]
async fn checkouts_that_fail_make_one_customer_between_them() {
    let shop = Shop::open().await;
    let plan = json!({"name": "typo", "price": "price_unknown"});
    assert_eq!(shop.plane.send_as(&shop.administrator, "POST /installation/plans", plan).await.0, 200);
    for _ in 0..2 {
        assert_eq!(shop.plane.send("POST /billing/checkout", json!({"plan": "typo"})).await.0, 400);
    }
    shop.checkout("small").await;
    assert_eq!(column(&shop.at_stripe("GET /v1/customers", json!({})).await["data"], "id").len(), 1);
}
