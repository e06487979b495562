"""Sessions, runs and checkpoints."""

import datetime

import oracle
import tinker
import torch
from clients import (
    MODEL,
    NEWEST,
    RANK,
    Case,
    download,
    fingerprint,
    low_level,
    new_trainer,
    only,
    rest,
    service,
    wait,
    warm_state,
    warm_trainer,
)
from tinker import types


def checkpoints(trainer):
    return {item.tinker_path: item for item in wait(rest().list_checkpoints(trainer.model_id)).checkpoints}


class Sessions(Case):
    def test_what_the_server_says_of_itself(self):
        capabilities = wait((rest() if NEWEST else service()).get_server_capabilities())
        self.assertEqual([model.model_name for model in capabilities.supported_models], [MODEL])
        self.assertEqual(new_trainer().get_info().model_data.model_name, MODEL)
        self.assertEqual(low_level(lambda client: client.service.health_check()).status, "ok")

    def test_a_session_lists_its_runs_and_samplers(self):
        client = tinker.ServiceClient()
        trainer = wait(client.create_lora_training_client(MODEL, rank=RANK))
        sampler = wait(client.create_sampling_client(base_model=MODEL))
        session = client.holder.get_session_id()
        low_level(lambda client: client.service.session_heartbeat(session_id=session))
        self.assertIn(session, wait(rest().list_sessions(limit=100)).sessions)
        got = wait(rest().get_session(session))
        self.assertEqual(got.training_run_ids, [trainer.model_id])
        self.assertEqual(got.sampler_ids, [sampler._sampling_session_id])

    def test_telemetry_is_accepted(self):
        """It is off in these tests, but a client that has it on would resend a refused batch for ever."""
        fields = {"process_uuid": "p"} if NEWEST else {}
        request = types.TelemetrySendRequest(events=[], platform="", sdk_version="", session_id="s", **fields)
        self.assertEqual(low_level(lambda client: client.telemetry.send(request=request)).status, "accepted")

    @only(NEWEST)
    def test_a_closed_session_ends_and_its_checkpoints_stay(self):
        with tinker.ServiceClient(user_metadata={"case": "closed"}) as client:
            path = wait(wait(client.create_lora_training_client(MODEL, rank=RANK)).save_state("last")).path
            session = client.holder.get_session_id()
        with self.assertRaises(tinker.APIStatusError):
            low_level(lambda client: client.service.session_heartbeat(session_id=session))
        self.assertEqual(wait(rest().get_weights_info_by_tinker_path(path)).lora_rank, RANK)
        found = wait(rest().search_sessions(types.SessionSearchRequest(user_metadata={"case": "closed"})))
        self.assertEqual([(s.session_id, s.checkpoints_count) for s in found.sessions], [(session, 1)])

    @only(NEWEST)
    def test_a_session_takes_its_runs_into_a_project(self):
        with tinker.ServiceClient() as client:
            trainer = wait(client.create_lora_training_client(MODEL, rank=RANK))
            wait(rest().assign_session_project(client.holder.get_session_id(), "moved"))
        runs = wait(rest().list_training_runs(project_id="moved")).training_runs
        self.assertEqual([run.training_run_id for run in runs], [trainer.model_id])

    @only(not NEWEST)
    def test_an_unloaded_model_is_gone(self):
        trainer = new_trainer()

        async def unload(client):
            future = await client.models.unload(request=types.UnloadModelRequest(model_id=trainer.model_id))
            request = types.FutureRetrieveRequest(request_id=future.request_id)
            return await (await client.futures.with_raw_response.retrieve(request=request)).json()

        self.assertEqual(low_level(unload)["model_id"], trainer.model_id)
        with self.assertRefused(trainer.model_id):
            fingerprint(trainer)


class Checkpoints(Case):
    def test_listing_publishing_and_deleting(self):
        trainer = new_trainer(user_metadata={"case": "listing"})
        state, weights = (
            wait(trainer.save_state("same")).path,
            wait(trainer.save_weights_for_sampler("same")).path,
        )
        kinds = {path: item.checkpoint_type for path, item in checkpoints(trainer).items()}
        self.assertEqual(kinds, {state: "training", weights: "sampler"})
        self.assertIn(state, [item.tinker_path for item in wait(rest().list_user_checkpoints()).checkpoints])

        run = wait(rest().get_training_run_by_tinker_path(state))
        self.assertEqual(
            (run.base_model, run.lora_rank, run.user_metadata), (MODEL, RANK, {"case": "listing"})
        )
        self.assertEqual(
            (run.last_checkpoint.tinker_path, run.last_sampler_checkpoint.tinker_path), (state, weights)
        )

        wait(rest().publish_checkpoint_from_tinker_path(state))
        self.assertTrue(checkpoints(trainer)[state].public)
        wait(rest().unpublish_checkpoint_from_tinker_path(state))
        self.assertFalse(checkpoints(trainer)[state].public)

        wait(rest().delete_checkpoint_from_tinker_path(state))
        self.assertEqual(list(checkpoints(trainer)), [weights])
        with self.assertRefused("same"):
            wait(service().create_training_client_from_state(state))

    def test_runs_come_in_pages(self):
        made = {new_trainer().model_id for _ in range(3)}
        pages = [wait(rest().list_training_runs(limit=2, offset=offset)).training_runs for offset in (0, 2)]
        self.assertEqual({run.training_run_id for run in pages[0] + pages[1][:1]}, made)

    @only(NEWEST)
    def test_overwriting_expiry_and_search(self):
        trainer = new_trainer()
        path = wait(trainer.save_state("one", ttl_seconds=3600)).path
        left = checkpoints(trainer)[path].expires_at - datetime.datetime.now(datetime.timezone.utc)
        self.assertAlmostEqual(left.total_seconds(), 3600, delta=600)
        wait(rest().set_checkpoint_ttl_from_tinker_path(path, None))
        self.assertIsNone(checkpoints(trainer)[path].expires_at)

        wait(trainer.save_state("one", overwrite=True, user_metadata={"case": "search"}))
        found = wait(
            rest().search_checkpoints(types.CheckpointSearchRequest(user_metadata={"case": "search"}))
        )
        self.assertEqual([item.tinker_path for item in found.checkpoints], [path])

    @only(NEWEST)
    def test_a_copy_has_the_same_weights(self):
        copy = wait(rest().copy_weights(warm_state(), "copies"))
        self.assertNotEqual(copy, warm_state())
        self.assertEqual(
            fingerprint(wait(service().create_training_client_from_state(copy))), fingerprint(warm_trainer())
        )

    def test_both_kinds_download_as_the_same_adapter(self):
        weights = wait(warm_trainer().save_weights_for_sampler("same")).path
        torch.testing.assert_close(
            oracle.read(download(weights)), oracle.read(download(warm_state())), atol=0, rtol=0
        )
