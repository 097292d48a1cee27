"""The SILVA equilibrium layer and its operators."""

from silva_operators.binding import Bound, Context, GlobalTerm, LocalTerm, Norm, Operator
from silva_operators.contraction import spectral_bound
from silva_operators.energy import quadratic_interaction_energy
from silva_operators.field import Field, record_fields
from silva_operators.heads import Pooling, build_mlp_head, pool_entities
from silva_operators.initialisation import Init
from silva_operators.kernels.library import backend
from silva_operators.layer import SILVALayer
from silva_operators.operators.channel_attention import (
    ChannelSelfAttentionGlobal,
    MultiHeadChannelAttentionGlobal,
)
from silva_operators.operators.channel_neighbours import DynamicChannelLocal
from silva_operators.operators.graph_attention import GraphAttentionLocal
from silva_operators.operators.graph_local import GraphLocal
from silva_operators.operators.linear import SelfInteraction, StaticChannelGlobal, StimulusEncoder
from silva_operators.operators.mean_field import (
    GatedMeanFieldGlobal,
    MeanFieldGlobal,
    StaticMeanFieldGlobal,
)
from silva_operators.operators.top_k import TopKGlobalAttention, TopKLocal
from silva_operators.protocols import (
    BondOperator,
    GlobalOperator,
    LocalOperator,
    OperatorFactory,
    SelfOperator,
)
from silva_operators.stack import SILVANetworkOutput, SILVAStack
from silva_operators.structure import Structure

__all__ = [
    "BondOperator",
    "Bound",
    "ChannelSelfAttentionGlobal",
    "Context",
    "DynamicChannelLocal",
    "Field",
    "GatedMeanFieldGlobal",
    "GlobalOperator",
    "GlobalTerm",
    "GraphAttentionLocal",
    "GraphLocal",
    "Init",
    "LocalOperator",
    "LocalTerm",
    "MeanFieldGlobal",
    "MultiHeadChannelAttentionGlobal",
    "Norm",
    "Operator",
    "OperatorFactory",
    "Pooling",
    "SILVALayer",
    "SILVANetworkOutput",
    "SILVAStack",
    "SelfInteraction",
    "SelfOperator",
    "StaticChannelGlobal",
    "StaticMeanFieldGlobal",
    "StimulusEncoder",
    "Structure",
    "TopKGlobalAttention",
    "TopKLocal",
    "backend",
    "build_mlp_head",
    "pool_entities",
    "quadratic_interaction_energy",
    "record_fields",
    "spectral_bound",
]
