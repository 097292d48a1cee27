"""Uses that mypy must reject. Strict mode reports an ignore comment that nothing needs."""

import torch
from user_modules import NeedsBatch, NeedsEdges, Rows, Whole, WrongReturn

from silva_operators import GlobalOperator, SILVALayer, pool_entities
from silva_presets_graph import SILVAGraphPresetNetwork

# A module in another's role.
SILVALayer(4, 8, local=Whole())  # type: ignore[arg-type]
SILVALayer(4, 8, local=Rows())  # type: ignore[arg-type]
SILVALayer(4, 8, global_term=NeedsEdges())  # type: ignore[arg-type]
SILVALayer(4, 8, self_term=NeedsBatch())  # type: ignore[arg-type]
operator: GlobalOperator = WrongReturn()  # type: ignore[assignment]

# A function of the state is no factory.
SILVALayer(4, 8, self_term=torch.tanh)  # type: ignore[arg-type]

SILVAGraphPresetNetwork(4, 8, 2, graph_mode="gcn")  # type: ignore[arg-type]
SILVAGraphPresetNetwork(4, 8, 2, max_iters=5)  # type: ignore[call-arg]
SILVAGraphPresetNetwork(4, 8, 2, max_iter="5")  # type: ignore[arg-type]
SILVALayer(4, 8)(torch.ones(3, 4), return_results=True)  # type: ignore[call-overload]
pool_entities(torch.ones(3, 4), mode="median")  # type: ignore[arg-type]
