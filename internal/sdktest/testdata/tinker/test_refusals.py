"""What cannot be served fails once, says why, and leaves the client usable."""

import httpx
import tinker
from clients import (
    MODEL,
    NEWEST,
    RANK,
    Case,
    batch,
    datum,
    fingerprint,
    low_level,
    new_trainer,
    only,
    rest,
    service,
    wait,
)
from tinker import types

IMAGE = types.ModelInput(
    chunks=[
        types.EncodedTextChunk(tokens=[5]),
        types.ImageChunk(data=b"picture", format="png", expected_tokens=1),
    ]
)
TEXT = types.ModelInput.from_ints([5, 6])
SHORT = types.SamplingParams(max_tokens=2)


class Refusals(Case):
    def test_training(self):
        trainer = new_trainer()
        before = fingerprint(trainer)
        inputs = {"target_tokens": [6, 7], "weights": [1.0, 1.0]}
        for words, row, loss in [
            ("image", types.Datum(model_input=IMAGE, loss_fn_inputs=inputs), "cross_entropy"),
            ("70000", datum([5, 70000], **inputs), "cross_entropy"),
            ("target_tokens", datum([5, 6, 7], **inputs), "cross_entropy"),
            ("logprobs|advantages", datum([5, 6], **inputs), "ppo"),
        ]:
            with self.subTest(words), self.assertRefused(words, "forward_backward"):
                wait(trainer.forward_backward([row], loss))
        with self.assertRefused("name", "save_weights"):
            wait(trainer.save_state("../outside"))
        self.assertEqual(fingerprint(trainer), before)

    def test_sampling(self):
        sampler = wait(service().create_sampling_client(base_model=MODEL))
        for words, prompt in [
            ("image", IMAGE),
            ("70000", types.ModelInput.from_ints([70000])),
            ("context", types.ModelInput.from_ints([5] * 5000)),
        ]:
            with self.subTest(words), self.assertRefused(words, "asample"):
                wait(sampler.sample(prompt, 1, SHORT))
        self.assertEqual(len(wait(sampler.sample(TEXT, 1, SHORT)).sequences), 1)

    def test_other_models(self):
        with self.assertRefused(MODEL, "create_model"):
            wait(service().create_lora_training_client("another/model", rank=RANK))
        with self.assertRefused(MODEL, "create_sampling_session"):
            wait(service().create_sampling_client(base_model="another/model"))
        with self.assertRefused("rank", "create_model"):
            new_trainer(rank=100_000)

    @only(NEWEST)
    def test_methods_whose_definitions_are_not_published(self):
        trainer = new_trainer()
        for loss in "gspo", "stable_reinforce":
            with self.assertRefused(loss, "forward_backward"):
                wait(trainer.forward_backward(batch(1), loss))
        with self.assertRefused("dimuon", "optim_step"):
            wait(trainer.optim_step(types.DimuonParams(learning_rate=0.1)))
        with self.assertRefused("dimuon", "create_model"):
            new_trainer(optimizer=types.DimuonOptimizerConfig())
        self.assertEqual(fingerprint(trainer), fingerprint(new_trainer()))

    @only(NEWEST)
    def test_routes_of_a_hosted_service(self):
        session, admin = service().holder.get_session_id(), tinker.AdminClient()
        for call in [
            admin.get_audit_log,
            admin.get_current_checkpoint_storage_usage,
            lambda: admin.get_billing_usage("2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"),
            lambda: rest().export_session_trace(session),
            lambda: rest().external_weights_upload_start(MODEL, types.LoraConfig(rank=RANK)),
            lambda: rest().external_weights_upload_finish("upload"),
        ]:
            with self.assertRefused("detail"):
                wait(call())

    @only(NEWEST)
    def test_routes_of_hosted_keys(self):
        from tinker.cli.auth_api import AuthApiError, TinkerAuthApi

        with httpx.Client() as http:
            for call in TinkerAuthApi(http).get_self_api_key, TinkerAuthApi(http).delete_self_api_key:
                with self.assertRaisesRegex(AuthApiError, "HTTP 404"):
                    call("tml-test")

    @only(NEWEST)
    def test_routes_that_the_server_leaves_switched_off(self):
        config = service().holder.get_client_config()
        for route, enabled in {
            "auth/token": config.pjwt_auth_enabled,
            "create_custom_loss": config.custom_loss_server_side,
            "join_sampling_session": config.sample_join_sampling_session,
            "retrieve_futures": config.sample_use_retrieve_futures,
        }.items():
            self.assertFalse(enabled)
            with self.assertRefused("detail", route):
                low_level(
                    lambda client, route=route: client.post(f"/api/v1/{route}", body={}, cast_to=object)
                )
