"""A batch CE that sends some scientists' work under their own login or credential.

Each such account has a back end of its own, with its own agent. The site's own runs the rest, and
says how the cluster stands.
"""

from __future__ import annotations

import os
from abc import abstractmethod

from gridkit.backends.batch.agent_folder import touch
from gridkit.backends.batch.backend import BatchBackend
from gridkit.backends.interface import Needs
from gridkit.backends.ssh.login import accounts_of
from gridkit.base.files import list_folder, make_folder, remove_file, sync

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import Any

    from gridkit.backends.interface import BackendPaths, Launch, Whereabouts
    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Outcome


class ByAccount(BatchBackend):
    PLAIN: type[BatchBackend]

    def __init__(self, paths: BackendPaths, options: Mapping[str, Any]) -> None:
        super().__init__(paths, options)
        self._accounts = f"{paths.folder}/accounts"
        self._backends: dict[str, BatchBackend] = {"": self.PLAIN(paths, options)}
        self._backends[""].agent = self.agent

    @abstractmethod
    def _account_for(self, needs: Needs) -> str:
        """Empty for the site's own."""

    @abstractmethod
    def _options_for(self, account: str) -> dict[str, Any]: ...

    def _of(self, account: str) -> BatchBackend:
        if account not in self._backends:
            self._backends[account] = self.PLAIN(self.paths, self._options_for(account))
        backend = self._backends[account]
        if not backend.agent.state.queues:  # it has yet to look for itself
            backend.agent.queue = self.agent.queue
        return backend

    def _all(self) -> list[BatchBackend]:
        return [self._of(account) for account in ("", *accounts_of(self.paths))]

    def _marks(self) -> dict[str, str]:
        """For each account, the folder that has a file for each of its bundles."""
        return {each: f"{self._accounts}/{each}" for each in accounts_of(self.paths)}

    def _account_of(self, bundle: BundleFolder) -> str:
        """For one bundle, without the listings of `_groups`."""
        number, marks = os.path.basename(bundle.path), self._marks()
        return next((each for each in marks if os.path.exists(f"{marks[each]}/{number}")), "")

    def _out(self) -> dict[str, list[str]]:
        """The numbers of each account's bundles."""
        return {account: list_folder(folder) for account, folder in self._marks().items()}

    def _groups(
        self, bundles: Sequence[BundleFolder]
    ) -> Iterator[tuple[BatchBackend, list[BundleFolder]]]:
        accounts = {number: each for each, numbers in self._out().items() for number in numbers}
        groups: dict[str, list[BundleFolder]] = {"": []}
        for bundle in bundles:
            groups.setdefault(accounts.get(os.path.basename(bundle.path), ""), []).append(bundle)
        return ((self._of(account), group) for account, group in groups.items())

    def _own(self) -> Sequence[int]:
        return [sum(counts) for counts in zip(*(each._own() for each in self._all()))]

    def refusal(self, needs: Needs) -> str:
        if not (account := self._account_for(needs)):
            return super().refusal(needs)
        backend = self._of(account)
        return backend.refusal(_as_its_own(needs)) or backend.agent.find_trouble()

    def observe(self) -> str:
        """One scientist's trouble is not the CE's. An idle account's login is left alone."""
        for account, numbers in self._out().items():
            backend = self._of(account)
            if numbers or backend.agent.find_trouble():
                backend.observe()
        return super().observe()

    def hang(self) -> str:
        busy = [account for account, numbers in self._out().items() if numbers]
        return next(filter(None, (self._of(each).hang() for each in ("", *busy))), "")

    def transfer(self) -> str:
        return next(filter(None, (each.agent.transfer() for each in self._all())), "")

    def submit(self, launches: Sequence[Launch]) -> None:
        groups: dict[str, list[Launch]] = {}
        for launch in launches:
            groups.setdefault(self._account_for(launch.needs), []).append(launch)
        for account, group in groups.items():
            if account:
                # Synced, or after a power cut the site's login would look for them in vain.
                make_folder(folder := f"{self._accounts}/{account}")
                for launch in group:
                    touch(f"{folder}/{os.path.basename(launch.folder.path)}")
                    launch.needs = _as_its_own(launch.needs)
                sync(folder)
            self._of(account).submit(group)

    def poll(self, bundles: Sequence[BundleFolder]) -> list[str]:
        states: dict[str, str] = {}
        for backend, group in self._groups(bundles):
            states.update(zip((each.path for each in group), backend.poll(group)))
        return [states[each.path] for each in bundles]

    def whereabouts(self, bundle: BundleFolder) -> Whereabouts:
        return self._of(self._account_of(bundle)).whereabouts(bundle)

    def learn_from(self, bundle: BundleFolder, outcomes: Sequence[Outcome]) -> Mapping[int, str]:
        return self._of(self._account_of(bundle)).learn_from(bundle, outcomes)

    def withdraw(self, bundles: Sequence[BundleFolder]) -> None:
        for backend, group in self._groups(bundles):
            backend.withdraw(group)

    def cancel(self, bundles: Sequence[BundleFolder]) -> None:
        for backend, group in self._groups(bundles):
            backend.cancel(group)

    def discard(self, bundle: BundleFolder) -> None:
        self._of(account := self._account_of(bundle)).discard(bundle)
        if account:
            remove_file(f"{self._accounts}/{account}/{os.path.basename(bundle.path)}")

    def staged_jobs(self) -> list[str]:
        return sorted({job_id for each in self._all() for job_id in each.staged_jobs()})

    def unstage(self, job_id: str) -> None:
        for backend in self._all():
            if job_id in backend.staged_jobs():
                backend.unstage(job_id)


def _as_its_own(needs: Needs) -> Needs:
    """Under its owner's name, it needs no other account."""
    fields: dict[str, Any] = {**vars(needs), "account": "", "spare_account": ""}
    return Needs(**fields)
