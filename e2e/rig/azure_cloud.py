"""A stand-in for Azure's scale sets and its identity services."""

import json
import urllib.parse
from typing import Any

from azure.mgmt.compute import models

from .azure_api import check_fields, check_request
from .managed import ManagedGroup, Member, Operation, Request, Service, page_of, reply
from .metadata import AZURE_RESOURCE_GROUP
from .procs import Response

SUBSCRIPTION, TENANT, CLIENT = "sub-1", "tenant-1", "client-1"
SECRET, FEDERATED_TOKEN = "azure-client-secret", "azure-federated-token"
STATES = {"creating": "Creating", "running": "Succeeded", "deleting": "Deleting", "failed": "Failed"}


class Azure(Service):
    def __init__(self, is_flexible: bool = False) -> None:
        super().__init__()
        self.is_flexible = is_flexible

    def add_group(self, name: str, size: int, **hints: object) -> ManagedGroup:
        group = self.groups[name] = ManagedGroup(name, size, lambda number: f"{name}_{number}", hints)
        group.shrinks_late = self.is_flexible
        return group

    def refusal(self, status: int, code: str, message: str) -> Response:
        return reply(status, {"error": {"code": code, "message": message}}, Retry_After="1")

    def _log_in(self, request: Request) -> Response | None:
        if request.path == "/metadata/identity/oauth2/token":
            assert request.headers["metadata"] == "true" and request.query["resource"] == self.url
            self.logins.append("managed identity")
            return reply(200, {"access_token": self.token, "expires_in": "86399"})
        if request.path != f"/{TENANT}/oauth2/v2.0/token":
            return None
        form = request.form
        assert (form["grant_type"], form["client_id"]) == ("client_credentials", CLIENT)
        assert form["scope"] == f"{self.url}/.default"
        proof = form.get("client_secret") or form["client_assertion"]
        if proof not in (SECRET, FEDERATED_TOKEN):
            return reply(401, {"error": "invalid_client", "error_description": f"AADSTS7000215: {proof} is invalid"})
        self.logins.append("secret" if "client_secret" in form else "workload identity")
        return reply(200, {"access_token": self.token, "expires_in": 3599})

    def _serve(self, request: Request) -> Response:
        if "/operations/" in request.path:
            return self._progress(self.operations[request.path.rpartition("/")[2]])
        call, (resource_group, *rest) = check_request(request)
        name = rest[0] if rest else self._filtered(request.query["$filter"])
        group = self.groups.get(name) if resource_group.lower() == AZURE_RESOURCE_GROUP.lower() else None
        if not group:
            return self.refusal(404, "ResourceNotFound", f"The Resource '{name}' was not found.")
        if call.endswith("_get"):
            return reply(200, self._scale_set(group))
        if call.endswith("_list"):
            return self._list(group, request, is_of_the_set=bool(rest))
        body = json.loads(request.body)
        if call.endswith("_update"):
            return self._write("raise", group, lambda: self._update(group, body["sku"]["capacity"]))
        return self._write("delete", group, lambda: self._delete(group, body["instanceIds"]))

    def _id(self, name: str) -> str:
        provider = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{AZURE_RESOURCE_GROUP}/providers/Microsoft.Compute"
        return f"{provider}/virtualMachineScaleSets/{name}"

    def _filtered(self, text: str) -> str:
        """The one filter that the description allows."""
        return {f"'virtualMachineScaleSet/id' eq '{self._id(name)}'": name for name in self.groups}[text]

    def _scale_set(self, group: ManagedGroup) -> dict[str, Any]:
        described = {
            "id": self._id(group.name),
            "name": group.name,
            "location": "westeurope",
            "sku": {"name": "Standard_D2s_v5", "capacity": group.desired},
            "tags": {f"tidewright:{key}": str(value) for key, value in group.hints.items()},
            "properties": {
                "provisioningState": "Succeeded",
                "orchestrationMode": "Flexible" if self.is_flexible else "Uniform",
                "overprovision": False,
                "upgradePolicy": {"mode": "Manual"},
                "automaticRepairsPolicy": {"enabled": False},
                "virtualMachineProfile": {"priority": "Regular"},
            },
        }
        check_fields(models.VirtualMachineScaleSet(described))
        return described

    def _machine(self, member: Member, has_view: bool) -> dict[str, Any]:
        statuses = [{"code": f"ProvisioningState/{STATES[member.state].lower()}"}]
        if member.state == "failed":
            statuses = [{"code": "ProvisioningState/failed/AllocationFailed", "message": member.failure}]
        elif member.state != "creating" and not member.failure:
            statuses.append({"code": "PowerState/running"})
        properties: dict[str, Any] = {
            "provisioningState": STATES[member.state],
            "timeCreated": member.created_at.isoformat(),
            **({"instanceView": {"statuses": statuses}} if has_view else {}),
        }
        described = {"name": member.name, "location": "westeurope", "zones": ["1"], "properties": properties}
        if self.is_flexible:
            check_fields(models.VirtualMachine(described))
        else:
            described["instanceId"] = str(member.number)
            properties["protectionPolicy"] = {"protectFromScaleIn": False, "protectFromScaleSetActions": False}
            check_fields(models.VirtualMachineScaleSetVM(described))
        return described

    def _list(self, group: ManagedGroup, request: Request, is_of_the_set: bool) -> Response:
        assert is_of_the_set != self.is_flexible, "that list is for the other orchestration mode"
        members, token = page_of(group.members, request.query.get("$skiptoken", ""))
        has_view = request.query.get("$expand") == "instanceView"
        link = f"{self.url}{request.path}?{urllib.parse.urlencode(request.query | {'$skiptoken': token})}"
        return reply(
            200, {"value": [self._machine(it, has_view) for it in members], "nextLink": link if token else None}
        )

    def _link(self, operation: Operation) -> str:
        self.operations[operation.name] = operation
        place = f"subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/locations/westeurope"
        return f"{self.url}/{place}/operations/{operation.name}?api-version=2026-04-01"

    def _update(self, group: ManagedGroup, capacity: int) -> Response:
        link = self._link(group.resize(capacity))
        return reply(200, self._scale_set(group), Azure_AsyncOperation=link)

    def _delete(self, group: ManagedGroup, handles: list[str]) -> Response:
        known = {member.name if self.is_flexible else str(member.number): member for member in group.members}
        if not known.keys() >= set(handles):
            return self.refusal(400, "InvalidParameter", "The provided instanceId is not an active instanceId.")
        return 202, "", {"Azure-AsyncOperation": self._link(group.delete([known[handle] for handle in handles]))}

    def _progress(self, operation: Operation) -> Response:
        if operation.failure:
            return reply(200, {"status": "Failed", "error": {"code": "OperationFailed", "message": operation.failure}})
        return reply(200, {"status": "Succeeded" if operation.is_done else "InProgress"})
