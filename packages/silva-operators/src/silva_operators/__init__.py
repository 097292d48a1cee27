"""The SILVA equilibrium layer and its operators."""

from silva_operators.binding import Bound, Context, GlobalTerm, LocalTerm, Norm, Operator
from silva_operators.checking import check_operator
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
    GlobalBranch,
    GlobalOperator,
    LocalBranch,
    LocalOperator,
    OperatorFactory,
    SelfBranch,
    SelfOperator,
)
from silva_operators.simplicial.attention import SANConv, SANLayer
from silva_operators.simplicial.collate import collate_complexes
from silva_operators.simplicial.complex import SimplicialComplex
from silva_operators.simplicial.filters import Weighting
from silva_operators.simplicial.harmonic import HarmonicProjector
from silva_operators.simplicial.neighbourhood import Neighbourhood
from silva_operators.simplicial.terms import HarmonicGlobal, SANLocal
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
    "GlobalBranch",
    "GlobalOperator",
    "GlobalTerm",
    "GraphAttentionLocal",
    "GraphLocal",
    "HarmonicGlobal",
    "HarmonicProjector",
    "Init",
    "LocalBranch",
    "LocalOperator",
    "LocalTerm",
    "MeanFieldGlobal",
    "MultiHeadChannelAttentionGlobal",
    "Neighbourhood",
    "Norm",
    "Operator",
    "OperatorFactory",
    "Pooling",
    "SANConv",
    "SANLayer",
    "SANLocal",
    "SILVALayer",
    "SILVANetworkOutput",
    "SILVAStack",
    "SelfBranch",
    "SelfInteraction",
    "SelfOperator",
    "SimplicialComplex",
    "StaticChannelGlobal",
    "StaticMeanFieldGlobal",
    "StimulusEncoder",
    "Structure",
    "TopKGlobalAttention",
    "TopKLocal",
    "Weighting",
    "backend",
    "build_mlp_head",
    "check_operator",
    "collate_complexes",
    "pool_entities",
    "quadratic_interaction_energy",
    "record_fields",
    "spectral_bound",
]
