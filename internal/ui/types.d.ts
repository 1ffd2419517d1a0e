// What the page reads of the operations' JSON. Times are RFC 3339.

type Role = "agent" | "server";

interface Finding {
  code: string;
  severity: "error" | "warning";
  summary: string;
  evidence: { label: string; value: string }[] | null;
  fix: string;
  observedBy: string;
}

interface Member {
  name: string;
  id: string;
  role: Role;
  duties: string[];
  kubeadm?: boolean;
  online: boolean;
  voter?: boolean;
  etcdDown?: boolean;
  leader?: boolean;
  addresses: string[] | null;
  muster: string;
  kubernetes: string;
  lastSeen?: string;
  trouble?: Finding;
  replaceable?: boolean;
  vitals?: { ready: boolean; certificateEnd?: string; cores: number; cpu: number; memory: number; memoryUsed: number; ways?: Way[] };
}

interface Status {
  ready: boolean;
  node: Member;
  cluster: { id: string; members: number; servers: number; serversInReach: number; failuresTolerated?: number; quorum?: boolean; votesLacking?: boolean };
  findings: Finding[] | null;
}

interface Way {
  to: string;
  direct: boolean;
  relay?: string;
  /** In nanoseconds. */
  roundTrip: number;
  fix?: string;
}

interface Matrix {
  matrix: { node: string; offline?: boolean; paths: { target: string; broken: boolean; way?: Way }[] | null }[];
  findings: Finding[];
}

interface HistoryEvent {
  at: string;
  kind: "joined" | "removed" | "refused" | "unfinished";
  name: string;
  role: string;
  source: string;
  tries?: number;
  reason?: string;
  finding?: Finding;
}

interface Token {
  id: string;
  role: string;
  created: string;
  expires?: string;
  maxUses?: number;
  uses: number;
  state: string;
}

interface NewToken extends Token {
  token: string;
  installCommand: string;
}

interface Arrival {
  token: Token;
  name: string;
  stages: { name: string; done: boolean }[];
  findings: Finding[];
  strangers: HistoryEvent[];
}

interface Backups {
  backups: { created: string; server: string; kind: string; size: number; location: string }[];
  findings: Finding[];
}

interface Volume {
  claim: string;
  node: string;
  online: boolean;
  bytes: number;
  scheduled: boolean;
  lastBackup?: string;
  placesOffline?: string[];
  places: string[];
}

interface VolumeRequest {
  kind: "backup" | "restore" | "move";
  claim: string;
  to?: string;
  at?: string;
}

interface VolumeJob extends VolumeRequest {
  id: string;
  stage: string;
  sent: number;
  done: boolean;
  failure?: Finding;
  node?: string;
  taken?: string;
  places?: string[];
  notes?: string[];
}

interface Upgrade {
  state: "none" | "running" | "paused" | "failed" | "aborted" | "done";
  muster: string;
  kubernetes: string;
  started?: string;
  by?: string;
  nodes: { name: string; role: Role; arch: string; muster: string; online: boolean; stage: string }[];
  findings: Finding[];
}

interface Reads {
  "upgrade-status": Upgrade;
  about: { via: string; replacement: string };
  status: Status;
  members: { members: Member[] };
  "probe-cluster": Matrix;
  history: { events: HistoryEvent[] };
  arrival: Arrival;
  "node-removal": { consequences: string[] };
  "token-list": { tokens: Token[] };
  "backup-list": Backups;
  "volume-list": { volumes: Volume[]; jobs: VolumeJob[] };
  "volume-backups": { backups: { taken: string }[] };
  "volume-weigh": { consequences: string[] };
  "volume-job": VolumeJob;
}

interface Changes {
  "token-create": NewToken;
  "token-revoke": Token;
  "node-remove": Member;
  "node-replace": Member;
  "backup-take": Backups;
  "volume-backup": VolumeJob;
  "volume-restore": VolumeJob;
  "volume-move": VolumeJob;
  "backup-verify": { objects: number; members: string[] };
}

/** The last answer to a read, and why there is no newer one. */
interface Live<T> {
  value?: T;
  /** When value came, in milliseconds. */
  at: number;
  failure?: Finding;
  /** When the last question was sent, and whether it is still open. */
  asked: number;
  waiting: boolean;
}

/** What came of something that was asked for. */
interface Outcome {
  title: string;
  running: boolean;
  said: string;
  findings: Finding[];
}

type Child = Node | string | false | undefined | Child[];

type Props = Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>;
