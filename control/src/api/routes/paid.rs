//! The routes of what costs money: cloud servers, and billing.

use crate::{
    api::{billing, cloud, gate::Route},
    model::Need::{Administrator, Identity, Manage, Ownership, View},
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::new("GET /cloud/accounts cloud_account.list", View, cloud::accounts),
        Route::new("POST /cloud/accounts cloud_account.save", Manage, cloud::save_account)
            .reads("name! provider!:CloudProvider token!"),
        Route::new("DELETE /cloud/accounts/{account} cloud_account.delete", Manage, cloud::delete_account)
            .reads("force:boolean"),
        // These two spend the account's allowance of requests, so they are not for viewers.
        Route::new(
            "GET /cloud/accounts/{account}/locations cloud_account.locations",
            Manage,
            cloud::locations,
        ),
        Route::new("GET /cloud/accounts/{account}/sizes cloud_account.sizes", Manage, cloud::sizes),
        Route::new("GET /cloud/servers cloud_server.list", View, cloud::list),
        Route::new("POST /cloud/servers cloud_server.create", Manage, cloud::create).reads(cloud::FIELDS),
        Route::new("DELETE /cloud/servers/{machine} cloud_server.destroy", Manage, cloud::destroy)
            .reads("force:boolean"),
        Route::new("GET /billing billing.show", View, billing::show),
        Route::new("GET /billing/plans plan.list", Identity, billing::plans),
        Route::new("POST /billing/checkout billing.checkout", Ownership, billing::checkout).reads("plan!"),
        Route::new("POST /billing/portal billing.portal", Ownership, billing::portal),
        Route::new("GET /installation/usage installation.usage", Administrator, billing::usage),
        Route::new("POST /installation/plans plan.save", Administrator, billing::save_plan)
            .reads("name! price! servers:integer members:integer"),
        Route::new("DELETE /installation/plans/{plan} plan.delete", Administrator, billing::delete_plan),
    ]
}
