"""An SQS queue in moto, and the notices that EventBridge would put on it."""

import json
import time
import uuid

from .aws import Moto


class Queue:
    def __init__(self, moto: Moto) -> None:
        self._sqs = moto.sqs
        self.url: str = self._sqs.create_queue(QueueName=uuid.uuid4().hex)["QueueUrl"]

    def send(self, body: str) -> None:
        self._sqs.send_message(QueueUrl=self.url, MessageBody=body)

    def warn_of_spot(self, instance: str) -> None:
        self.notify("EC2 Spot Instance Interruption Warning", {"instance-id": instance, "instance-action": "terminate"})

    def notify(self, kind: str, detail: dict[str, str], seconds_ago: float = 0) -> None:
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - seconds_ago))
        self.send(json.dumps({"source": "aws.ec2", "detail-type": kind, "time": moment, "detail": detail}))

    def size(self) -> int:
        """With the messages that are hidden."""
        counts = self._sqs.get_queue_attributes(QueueUrl=self.url, AttributeNames=["All"])["Attributes"]
        return int(counts["ApproximateNumberOfMessages"]) + int(counts["ApproximateNumberOfMessagesNotVisible"])
